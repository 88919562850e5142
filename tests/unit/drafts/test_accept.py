import os
import random
import stat
from contextlib import closing

import pytest

from guardfs.core.policy.loading import load_policy
from guardfs.core.secrets.token_files import TokenFiles
from guardfs.core.secrets.vault import Vault
from guardfs.history.diffs import unified
from guardfs.history.drafts.accept import StalePlanError, accept
from guardfs.history.drafts.reports import plan_lines
from guardfs.history.drafts.store import Draft, all_drafts


def test_the_change_set_reads_whiteouts_opaque_folders_modes_and_links(project):
    project.person(
        "mkdir gone anew kept; seq 3 | tee gone/a anew/a anew/b kept/same kept/edited run was-file >/dev/null"
    )
    project.agent(
        "rm -r gone anew was-file; mkdir anew was-file empty; seq 3 > anew/a; touch kept/same; echo 4 >> kept/edited;"
        "chmod 4755 run; ln -s /etc link; mkfifo pipe; echo n > ../notes/n"
    )
    expected = {"gone": "deleted", "gone/a": "deleted", "anew/b": "deleted", "kept/edited": "changed", "run": "changed"}
    expected |= {"was-file": "changed", "empty": "added", "link": "added", "../notes/n": "added"}
    assert project.changes() == expected
    change_set = project.plan().change_set
    assert "+4" in [*unified(change_set, change_set.work, fold=True)]

    assert project.accept().is_finished
    assert sorted(os.listdir(project.top)) == ["anew", "empty", "kept", "link", "run", "was-file"]
    assert stat.S_IMODE((project.top / "run").stat().st_mode) == 0o755
    assert os.readlink(project.top / "link") == "/etc"
    assert project.files(project.notes) == {"n": "n\n"}
    assert all_drafts() == []


def test_text_merges_and_each_conflict_stays_in_the_draft(project):
    project.person("mkdir dir; seq 9 | tee merges clashes deleted edited dir/a >/dev/null")
    project.agent("sed -i s/1/agent/ merges clashes deleted; rm -r edited dir; echo agent > both")
    project.person("sed -i s/9/me/ merges edited; sed -i s/1/me/ clashes; rm deleted; echo me | tee both dir/mine")
    before = project.files()
    result = project.accept()
    assert result.left.keys() == {"clashes", "deleted", "edited", "both"}
    del before["dir/a"]
    assert project.files() == before | {"merges": "agent\n2\n3\n4\n5\n6\n7\n8\nme\n"}
    assert project.changes().keys() == result.left.keys()

    assert project.agent("cat merges dir/mine") == "agent\n2\n3\n4\n5\n6\n7\n8\nme\nme\n"
    project.person("seq 9 | tee clashes deleted edited; rm both")
    assert project.accept().is_finished
    assert project.files()["clashes"].startswith("agent\n")


def test_a_part_of_a_replaced_folder_can_be_accepted_and_then_changed_again(project):
    project.person("mkdir d; echo old | tee d/a d/b d/c")
    project.agent("rm -r d; mkdir d; seq 9 > d/a; echo new > d/b")
    project.accept("d/a", "d/c")
    assert project.files().keys() == {"d/a", "d/b"}
    assert project.changes() == {"d/b": "changed"}
    project.agent("sed -i s/1/agent/ d/a")
    project.person("sed -i s/9/me/ d/a")
    assert project.accept().is_finished
    assert project.files() == {"d/a": "agent\n2\n3\n4\n5\n6\n7\n8\nme\n", "d/b": "new\n"}


def test_a_protected_file_lands_only_by_its_own_name(project):
    project.person("git init -q; mkdir sub")
    project.agent(
        "echo x | tee sub/.envrc sub/plain .git/hooks/pre-commit ../notes/.envrc; git config alias.x '!true';"
        "ln -s sub .vscode; git init -q new; git init -q --bare bare; git -C bare config core.fsmonitor ./x"
    )
    protected = {"sub/.envrc", ".git/hooks/pre-commit", ".git/config", "../notes/.envrc", ".vscode", "bare/config"}
    project.accept("sub")
    assert not project.accept().left
    assert project.changes().keys() == protected
    assert os.listdir(project.top / "sub") == ["plain"]
    assert project.accept(*protected).is_finished
    assert project.person("git config alias.x; cat sub/.envrc") == "!true\nx\n"


def test_a_new_folder_waits_with_its_protected_file(project):
    project.agent("mkdir -p app/.vscode app/empty; echo {} > app/.vscode/tasks.json")
    project.accept()
    assert os.listdir(project.top / "app") == ["empty"]
    assert project.accept("app/.vscode/tasks.json").is_finished
    assert project.files() == {"app/.vscode/tasks.json": "{}\n"}


def test_dependencies_and_compiled_output_get_no_copy_but_a_change_to_one_is_still_a_conflict(project):
    project.person("mkdir node_modules build; seq 9 | tee node_modules/a node_modules/b build/text; cp /bin/sh build")
    project.agent("rm node_modules/b build/sh; sed -i s/1/agent/ node_modules/a build/text")
    kept = [path for path, base in Draft("d1").bases.all().items() if base.length >= 0]
    project.person("sed -i s/9/me/ node_modules/b build/text")
    assert kept == [str(project.top / "build/text")]
    assert project.accept().left.keys() == {"node_modules/b"}
    ends = {name: (text.split()[0], text.split()[-1]) for name, text in project.files().items()}
    assert ends == {"node_modules/a": ("agent", "9"), "node_modules/b": ("1", "me"), "build/text": ("agent", "me")}


def test_dependencies_crowd_no_edit_out_of_the_preview(project):
    project.person("mkdir node_modules; cd node_modules; touch 1 2 3")
    project.agent("echo x | tee own node_modules/1 node_modules/2 node_modules/4; rm node_modules/3")
    lines = [" ".join(line.split()) for line in plan_lines(project.plan(), limit=2)]
    assert lines == ["add own", "node_modules/ (dependencies) 1 deleted, 2 changed, 1 added"]


def test_nothing_lands_through_a_link_that_has_replaced_a_folder(project, home):
    (home / "elsewhere").mkdir()
    project.person("mkdir d")
    project.agent("echo x > d/f")
    project.person("rmdir d; ln -s ../elsewhere d")
    assert "d/f" in project.accept().left
    assert os.listdir(home / "elsewhere") == []


def test_a_folder_that_cannot_be_read_stays_in_the_draft(project):
    project.agent("mkdir d; echo x > d/f; chmod 0 d")
    result = project.accept()
    assert (result.left, result.is_finished) == ({"d": "it cannot be read"}, False)


def test_a_database_is_not_replaced_under_the_persons_journal(project):
    project.person("echo old > app.db")
    project.agent("echo new > app.db")
    project.person("echo mine > app.db-wal")
    assert project.accept().left.keys() == {"app.db"}


@pytest.mark.parametrize("who", ["person", "agent"])
def test_a_preview_that_no_longer_holds_is_refused(project, who):
    project.person("seq 9 > a")
    project.agent("sed -i s/1/x/ a; echo b > b")
    shown = project.plan()
    getattr(project, who)("sed -i s/9/y/ a")
    with pytest.raises(StalePlanError):
        accept(shown)
    assert project.files().keys() == {"a"}


def test_a_file_that_is_saved_during_the_accept_stays(project):
    project.person("echo old > b")
    project.agent("mkdir a; echo new > b")
    result = accept(project.plan(), lambda done, total: (project.top / "b").write_text("mine"))
    assert [*result.left] == [str(project.top / "b")]
    assert project.files() == {"b": "mine"}


NAMES = ["a", "b", "d/a", "d/b", "d/e/a", "f/a"]


def random_edits(chance, author):
    """A script, and the paths that it may change. Each line that it writes is unique, and a failed step is skipped."""
    steps, pins = [], []
    for _ in range(chance.randint(1, 4)):
        name, other, line = chance.choice(NAMES), chance.choice(NAMES), f"{author}-{chance.random()}"
        folder = name.partition("/")[0]
        step, paths = chance.choice(
            [
                *[(f"sed -i '{chance.randint(1, 9)}a {line}' {name}", [name])] * 4,
                (f"mkdir -p $(dirname {name}) && echo {line} > {name}", [name]),
                (f"echo {line} > {name}-new", [f"{name}-new"]),
                (f"rm {name}", [name]),
                (f"mv -T {name} {other}", [name, other]),
                (f"chmod +x {name}", [name]),
                (f"rm -r {folder}; mkdir {folder}; echo {line} > {folder}/a", [folder]),
                (f"rm -r {folder}; echo {line} > {folder}", [folder]),
            ]
        )
        steps.append(f"({step}) || true")
        pins += paths
    return "; ".join(steps), pins


def lines_of(text, author):
    return {line for line in text.splitlines() if line.startswith(author)}


@pytest.mark.parametrize("seed", range(int(os.environ.get("ACCEPT_SEEDS", 10))))
def test_nobodys_lines_are_lost(project, seed):
    chance = random.Random(seed)
    everything = "find . -type f -exec cat {} +"
    project.person(f"mkdir -p d/e f; seq 9 | tee {' '.join(NAMES)}")
    for turn in range(2):
        script, pins = random_edits(chance, f"agent{turn}")
        drafted = lines_of(project.agent(f"{script}; {everything}", pins), f"agent{turn}")
        mine = lines_of(project.person(f"{random_edits(chance, f'me{turn}')[0]}; {everything}"), f"me{turn}")
        changed = [*project.changes()]
        result = project.accept(*chance.sample(changed, chance.choice([0, 0, min(1, len(changed))])))
        real = project.person(everything)
        assert mine <= lines_of(real, "me")
        kept = "" if result.is_finished else project.agent(everything, [])
        assert drafted <= lines_of(real + kept, "agent")
        assert result.is_finished or project.changes()
        assert not any("during the accept" in why or why[0].isupper() for why in result.left.values())


@pytest.mark.parametrize("base_has_stand_in", [False, True])
def test_a_stand_in_becomes_the_real_token_under_its_own_key(project, base_has_stand_in):
    token, policy = "ghp_madeUp0123456789abcdefghijKLMNOPqrst", load_policy([str(project.top)])
    project.person(f"echo GH_TOKEN={token} | tee .env .env.local")
    seen = TokenFiles(policy, Vault(policy)).shown(f"{project.top}/.env", f"GH_TOKEN={token}\n".encode())
    stand_in = seen.decode().strip().removeprefix("GH_TOKEN=")
    assert stand_in != token
    project.agent(f"printf 'GH_TOKEN=%s\\nPUBLIC=%s\\n' {stand_in} {stand_in} > .env; echo X={stand_in} > .env.local")
    if base_has_stand_in:
        with closing(Draft("d1")) as draft:
            draft.bases.put(f"{project.top}/.env", draft.bases.get(f"{project.top}/.env"), seen)
    assert [line.split()[0] for line in plan_lines(project.plan(), 9) if "stand-in" in line] == [".env.local"]
    project.accept()
    assert project.files()[".env"] == f"GH_TOKEN={token}\nPUBLIC={stand_in}\n"
