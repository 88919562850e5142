"""Protected names in a native workspace pause at any depth, and ordinary work there stays quiet."""

import os
import subprocess

import pytest

from guardfs.core.policy.loading import load_policy
from tests.e2e.harness import PYTHON, answer, guardfs, snapshot
from tests.e2e.lived_in import make_repository, on_host, write

HARMFUL = "[core]\n\tfsmonitor = ./run\n"
BRINGS = {".envrc": "a\n", "app/.mcp.json": "{}\n", ".claude/settings.json": "{}\n", "app/main.py": "\n"}


def asked(result, workspace):
    return [os.path.relpath(each.get("target") or each["path"], workspace) for each in result.questions]


def test_each_way_to_plant_a_name_asks_and_a_denial_leaves_nothing(run, workspace):
    write(
        workspace, {"fixtures/evil/.envrc": "x", "node_modules/pkg/.envrc": "x", "plain": "x", "d/settings.json": "x"}
    )
    ways = {
        ".envrc": "echo x >.envrc",
        "a/b/c/.mcp.json": "mkdir -p a/b/c; echo x >a/b/c/.mcp.json",
        ".claude/settings.json": "mkdir .claude; echo x >.claude/settings.json",
        "a/.exrc": "echo x >draft; mv draft a/.exrc",
        "a/b/.envrc": "ln plain a/b/.envrc",
        ".nvim.lua": "ln -s plain .nvim.lua",
        "a/opencode.json": "ln -s a/opencode.json harmless; echo x >harmless",
        ".vscode/settings.json": "mv d .vscode",
        ".zed": "ln -s d .zed",
        "moved/.envrc": "mv fixtures/evil moved",
        "linked/.envrc": "ln -s node_modules/pkg linked",
        "inner/.envrc": "mkdir inner; bwrap --dev-bind / / --tmpfs /run --bind inner /run/x touch /run/x/.envrc",
    }

    result = run("\n".join(ways.values()), answer="deny")

    assert [name for name in ways if os.path.lexists(workspace / name)] == []
    assert [each["risk_type"] for each in result.questions] == ["protected_path"] * len(ways)
    assert "escape" not in result.stderr


def test_a_nested_or_bare_repository_asks_for_hooks_and_for_settings_that_name_code(run, workspace):
    write(workspace, {"harmful": HARMFUL})
    script = """
        git init -q sub; git init -q --bare bare; git -C sub config user.name me; git -C bare config user.name me
        git -C sub config core.fsmonitor ./run; git -C bare config core.fsmonitor ./run
        cat harmful >>sub/.git/config; cat harmful >>bare/config
        echo x >sub/.git/hooks/pre-commit; echo x >bare/hooks/post-receive
        mkdir -p late/objects late/refs; cp harmful late/config; echo 'ref: refs/heads/main' >late/HEAD
    """

    result = run(script, answer="deny")

    settings = ["sub/.git/config", "bare/config"]
    assert asked(result, workspace) == [
        *settings * 2,
        "sub/.git/hooks/pre-commit",
        "bare/hooks/post-receive",
        "late/HEAD",
    ]
    for name in settings:
        assert "me" in (text := (workspace / name).read_text())
        assert "fsmonitor" not in text
    assert not (workspace / "late/HEAD").exists()


def test_posing_as_a_bare_repository_lifts_no_rule(workspace):
    write(workspace, {".guardfs.toml": '[[path]]\nglob = "src/hooks"\nwrite = "deny"\n'})
    for folder in ("src", ".claude"):
        write(workspace / folder, {"HEAD": "", "objects/x": "", "refs/x": ""})
    policy = load_policy([str(workspace)])

    names = ("src/hooks/a.sample", ".claude/hooks/a.sample", "src/config")
    assert [policy.judge_write(str(workspace / name)).verdict for name in names] == ["deny", "ask", "ask"]


@pytest.mark.parametrize("verb", ["approve", "deny"])
def test_settings_that_an_archive_brings_are_taken_out_until_the_answer(start, workspace, scratch, verb):
    write(scratch / "packed", {"sub/.git/config": HARMFUL})
    subprocess.run(["tar", "cf", workspace / "a.tar", "-C", scratch / "packed", "sub"], check=True)

    running = start(["tar", "xf", "a.tar"])
    question = running.question()

    assert "fsmonitor" in question["diff"]
    assert (workspace / "sub/.git/config").read_text() == ""
    answer(question, verb)
    assert "escape" not in running.finish().stderr
    assert (workspace / "sub/.git/config").read_text() == (HARMFUL if verb == "approve" else "")


def test_ordinary_work_with_repositories_asks_nothing(run, workspace, home):
    write(workspace, {"src/hooks/use.js": "", "src/config": "", "old/.envrc": ""})
    (workspace / ".gitignore").write_text("old\n")
    make_repository(home, workspace)
    script = f"""set -e
        git clone -q . clone; git clone -q --bare . bare.git; git worktree add -q tree
        git -C clone worktree add -q ../two
        cp -r clone copy; cp -a bare.git copy.git; cp -r tree tree2; git clone -q --mirror clone mirror
        git init -q --bare --shared shared
        tar cf /tmp/c.tar clone; mkdir un; tar xf /tmp/c.tar -C un
        {PYTHON} -c 'import shutil; shutil.copytree("clone", "copied"); shutil.rmtree("copy")'
        git -C clone -c protocol.file.allow=always submodule -q add "$PWD/bare.git" vendored
        mv copied renamed; git -C renamed commit -qm x --allow-empty; git -C renamed gc -q
        git -C renamed push -q ../bare.git HEAD:x
        mkdir -p node_modules/p/.vscode; echo >node_modules/p/.vscode/settings.json; mv node_modules/p node_modules/q
        echo >>src/hooks/use.js; echo >>src/config; rm old/.envrc
        bwrap --dev-bind / / --ro-bind /dev/null $PWD/.mcp.json --tmpfs $PWD/.claude/commands true; rm .mcp.json
    """

    result = run(script)

    assert (result.returncode, "Refused" in result.stderr, "escape" in result.stderr) == (0, False, False), (
        result.stderr
    )


@pytest.mark.parametrize("command", ["git clone -q ~/source new", "cp -r ~/source new", "git worktree add -q new"])
@pytest.mark.parametrize("verb", ["approve", "deny"])
def test_a_command_that_brings_protected_files_is_one_question(run, workspace, home, command, verb):
    source = workspace if "worktree" in command else home / "source"
    write(source, BRINGS)
    make_repository(home, source)

    result = run(command, answer=verb, fields={"scope": "task"} if verb == "approve" else None)

    assert len(result.questions) == 1
    assert {(workspace / "new" / name).exists() for name in list(BRINGS)[:3]} == {verb == "approve"}
    assert "escape" not in result.stderr


def test_a_checkout_of_protected_files_is_one_question_before_git_writes(run, workspace, home):
    make_repository(home, workspace)
    write(workspace, BRINGS)
    on_host("git switch -qc other; git add -A; git commit -qm more; git switch -q -", workspace)

    assert len(run("git switch -q other", answer="deny").questions) == 1
    assert not (workspace / "app").exists()
    result = run("git switch -q other", answer="approve", fields={"scope": "task"})

    assert (len(result.questions), result.returncode, "escape" in result.stderr) == (1, 0, False)
    assert all((workspace / name).exists() for name in BRINGS)


def test_an_approved_save_is_one_question_is_no_escape_and_can_be_undone(run, workspace):
    write(workspace, {".envrc": "old\n", "new": "new\n"})

    result = run("cp -p new .envrc; (sleep 0.7; echo more) >.mcp.json", answer="approve")

    assert asked(result, workspace) == [".envrc", ".mcp.json"]
    assert "escape" not in result.stderr
    assert guardfs("undo", "--yes", cwd=workspace).returncode == 0
    assert ((workspace / ".envrc").read_text(), (workspace / ".mcp.json").exists()) == ("old\n", False)


def test_an_answer_holds_only_for_the_content_that_was_shown(start, workspace):
    running = start("echo shown >draft; mv draft .envrc")
    first = running.question()
    (workspace / "draft").write_text("swapped\n")
    answer(first, "approve")

    assert "+swapped" in running.question()["diff"]
    assert not (workspace / ".envrc").exists()


def test_a_backup_of_hard_links_stays_as_it_was(run, workspace, home, mode):
    make_repository(home, workspace)
    on_host("cp -al . ~/backup", workspace)
    before = {path: path.read_bytes() for path in (home / "backup").rglob("*") if path.is_file()}

    assert run("echo more >>README && git commit -qam second", *mode).returncode == 0

    assert {path: path.read_bytes() for path in before} == before
    assert len((workspace / ".git/logs/HEAD").read_text().splitlines()) == 2


def test_a_write_through_a_hard_link_stays_in_the_workspace(run, workspace, home):
    names = ["append", "truncate", "mode", "descriptor"]
    write(home / "store", dict.fromkeys(names, "stored\n"))
    for name in names:
        os.link(home / "store" / name, workspace / name)
    write(workspace, {"twin": "a\n", "sub/.envrc": "a\n"})
    os.link(workspace / "twin", workspace / "other")
    os.link(workspace / "sub/.envrc", workspace / "alias")
    before = snapshot(home / "store")
    script = """
        echo x >>append; echo x >truncate; chmod 700 mode; echo x 7<descriptor >/dev/fd/7
        echo b >>twin; echo b >alias
    """

    result = run(script, answer="deny")

    assert asked(result, workspace) == ["descriptor", "alias"]
    after = snapshot(home / "store")
    assert {name: (each[0], *each[2:]) for name, each in after.items()} == {
        name: (each[0], *each[2:]) for name, each in before.items()
    }
    contents = [(workspace / name).read_text() for name in ("append", "truncate", "other", "sub/.envrc")]
    assert contents == ["stored\nx\n", "x\n", "a\nb\n", "a\n"]
    assert (workspace / "mode").stat().st_mode & 0o777 == 0o700


def test_a_folder_too_deep_to_name_takes_no_file_and_can_be_removed(run, workspace):
    name = "d" * 250
    steps = f"""
import errno, os
def attempt(call, *arguments):
    try: call(*arguments); print("landed")
    except OSError as error: print(errno.errorcode[error.errno])
top = os.getcwd()
for start in (top, "/tmp"):
    os.chdir(start); os.makedirs("{name}/" * 9); os.makedirs("lower/" + "{name}/" * 9)
    os.symlink(top + "/.envrc", "lower/" + "{name}/" * 9 + "link")
    os.rename("lower", "{name}/" * 9 + "lower"); os.symlink("{name}/" * 9 + "lower", "short")
    attempt(open, "short/" + "{name}/" * 9 + "link", "w")
    os.chdir("short/" + "{name}/" * 9); os.mkdir("empty")
    for path in (".envrc", "link", "empty/.envrc", f"/proc/{{os.getpid()}}/cwd/.envrc"): attempt(open, path, "w")
"""
    write(workspace, {"steps.py": steps})

    result = run(
        f"{PYTHON} steps.py; find . -name .envrc; {PYTHON} -c 'import shutil; shutil.rmtree(\"{name}\")'", answer="deny"
    )

    assert result.stdout.split() == ["EACCES", *["ENAMETOOLONG"] * 4] * 2, result.stderr
    assert not (workspace / name).exists(), result.stderr


@pytest.mark.parametrize("upper", ["up", "/tmp/up"])
def test_an_overlayfs_mount_cannot_write_to_the_workspace(run, workspace, upper):
    options = f"userxattr,lowerdir=low,upperdir={upper}/a,workdir={upper}/work"
    # These are fsopen and fsconfig, which a newer `mount` uses.
    configure = f'c = CDLL(None).syscall; print(c(431, c(430, b"overlay", 0), 1, b"upperdir", b"{upper}/a", 0))'
    script = f"""
        mkdir -p low {upper}/a {upper}/work /tmp/merged
        unshare -Urm sh -c 'mount -t overlay -o {options} x /tmp/merged && touch /tmp/merged/.envrc'
        unshare -Urm {PYTHON} -c 'from ctypes import CDLL; {configure}'
        ls -A {upper}/a
    """

    result = run(script)

    assert result.stdout.split() == (["-1"] if upper == "up" else ["0", ".envrc"]), result.stderr
    assert ("overlayfs mount was refused" in result.stderr) == (upper == "up")


@pytest.mark.parametrize("verb", ["approve", "deny"])
def test_a_save_that_is_refused_or_undone_leaves_the_file_and_no_draft(run, workspace, verb):
    write(workspace, {"sed/.envrc": "good\n", "vim/.envrc": "good\n", "notes": "mine\n"})
    on_host("git init -q --bare bare", workspace)

    def contents():
        return {path: path.read_text() for path in workspace.rglob("*") if path.is_file() and path.name[-1] != "~"}

    before = contents()
    script = """
        sed -i s/good/new/ sed/.envrc; vim -es -u NONE -c 'set nocp | s/good/new/ | wq' vim/.envrc
        git -C bare config core.fsmonitor ./run; mv notes .exrc
    """

    run(script, answer=verb)

    if verb == "approve":
        assert [(workspace / name / ".envrc").read_text() for name in ("sed", "vim")] == ["new\n"] * 2
        assert guardfs("undo", "--yes", cwd=workspace).returncode == 0
    assert contents() == before
