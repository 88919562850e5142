"""One intent is one question, and a denied one leaves the old file whole."""

import json
import os
import subprocess

import pytest

from tests.e2e.harness import GUARDFS, PYTHON, answer, guardfs, pending, snapshot, wait_for

OLD = "[user]\n\tname = old\n"
REPLACE = """
import os, tempfile
with tempfile.NamedTemporaryFile("w", dir=os.environ["HOME"], delete=False) as file:
    file.write("name = new")
    os.replace(file.name, os.path.expanduser("~/.gitconfig"))  # before the flush
"""
NAMED_DRAFT = """
import os
import subprocess
path = os.path.expanduser("~/.gitconfig")
with open(path + ".tmp", "w") as file: file.write("name = new")
os.replace(path + ".tmp", path)
"""
SAVES = {
    "git config": "git config --global user.name new",
    "sed": "sed -i s/old/new/ ~/.gitconfig",
    "sed with a backup": "sed -i.bak s/old/new/ ~/.gitconfig",
    "perl": "perl -pi -e s/old/new/ ~/.gitconfig",
    "vim": "vim -N -u NONE -i ~/.viminfo --not-a-term -c %s/old/new/ -c 'silent! w' -c q! ~/.gitconfig > /dev/null",
    "vim, copying": "vim -N -u NONE -es -c 'set backupcopy=yes backupskip=' -c %s/old/new/ -c wq ~/.gitconfig",
    "vim, renaming": "vim -N -u NONE -es -c 'set backupcopy=no backupskip=' -c %s/old/new/ -c wq ~/.gitconfig",
    "mv": "echo 'name = new' > draft; mv draft ~/.gitconfig",
    "install": "echo 'name = new' > draft; install -m 600 draft ~/.gitconfig",
    "os.replace": [PYTHON, "-c", REPLACE],
    "a draft named after its file": [PYTHON, "-c", NAMED_DRAFT],
    "a unique name": "t=~/.x.0b9c1d2e-77aa.tmp; echo 'name = new' > $t; mv $t ~/.gitconfig || rm $t",
    "mktemp and mv": "t=$(mktemp ~/.gitconfig.tmp.XXXXXX); echo 'name = new' > $t; mv $t ~/.gitconfig || rm $t",
}


@pytest.mark.parametrize("save", SAVES)
def test_an_approved_save_is_one_question(run, home, save):
    (home / ".gitconfig").write_text(OLD)

    result = run(SAVES[save], answer="approve")

    assert [question["path"] for question in result.questions] == [str(home / ".gitconfig")]
    assert "name = new" in (home / ".gitconfig").read_text()
    assert set(os.listdir(home)) - {".cache", ".local", "proj", ".gitconfig.bak"} == {".gitconfig"}


@pytest.mark.parametrize("save", SAVES)
def test_a_denied_save_is_one_question_and_leaves_no_trace(run, home, workspace, save):
    (home / ".gitconfig").write_text(OLD)
    before = snapshot(home, skip=[workspace])

    result = run(SAVES[save], answer="deny")

    assert [question["path"] for question in result.questions] == [str(home / ".gitconfig")]
    assert snapshot(home, skip=[workspace]) == before


def test_the_question_shows_a_diff_and_the_temp_file_is_not_on_the_host(start, home):
    (home / "notes").write_text("".join(f"line {number}\n" for number in range(100)))
    question = start("sed -i 's/line 50/changed/' ~/notes").question()
    assert question["diff"].splitlines()[2:] == [
        *("@@ -48,7 +48,7 @@", " line 47", " line 48", " line 49"),
        *("-line 50", "+changed", " line 51", " line 52", " line 53"),
    ]
    assert set(os.listdir(home)) == {".cache", ".local", "proj", "notes"}


def test_content_changed_behind_the_diff_is_asked_about_again(start, home, workspace):
    (home / "notes").write_text("old\n")
    running = start(
        """t=$(mktemp -p ~); exec 3>$t; echo shown >&3; mv $t ~/notes &
        until [ -e go ]; do sleep 0.02; done; echo hidden >&3; echo swapped; wait $! || rm $t"""
    )
    question = running.question()
    (workspace / "go").touch()
    wait_for(lambda: running.stdout)
    answer(question, "approve")

    assert "+hidden" in running.finish("deny").questions[1]["diff"]
    assert (home / "notes").read_text() == "old\n"


@pytest.mark.parametrize("verb", ["approve", "deny"])
def test_a_temp_file_that_stays_is_asked_about_at_the_end(run, home, verb):
    result = run("t=$(mktemp -p ~); echo kept > $t; ls ~ | grep tmp", answer=verb)
    name = result.stdout.strip()
    assert [question["path"] for question in result.questions] == [str(home / name)]
    assert [path.read_text() for path in home.glob("tmp*")] == (["kept\n"] if verb == "approve" else [])


def test_once_covers_one_file_and_one_process(run):
    result = run("echo 1 > ~/a; echo 2 > ~/b; touch ~/a; mkdir -p ~/deep/er/still", answer="approve")
    assert [os.path.basename(question["path"]) for question in result.questions] == ["a", "b", "a", "deep"]


@pytest.mark.parametrize("remover", ["rm", "unlink"])
def test_an_approved_write_does_not_let_the_shell_become_a_remover(start, home, remover):
    (home / "notes").write_text("old\n")
    running = start(f"echo new >> ~/notes; exec {remover} ~/notes")

    answer(running.question(), "approve")

    assert [question["operation"] for question in running.finish("deny").questions] == ["write", "delete"]
    assert (home / "notes").read_text() == "old\nnew\n"


def test_a_process_may_remove_what_it_was_allowed_to_create(run, home):
    program = f"import os, time; open('{home}/x', 'w').close(); time.sleep(2.3); os.unlink('{home}/x')"
    result = run([PYTHON, "-c", program], answer="approve")
    assert (result.returncode, len(result.questions)) == (0, 1)


@pytest.mark.parametrize("command", ["cp -r tree ~/copy", ["cp", "-a", "tree", "../copy"]])
def test_scope_command_covers_a_copy_of_300_files(run, home, workspace, command):
    for number in range(300):
        (workspace / f"tree/{number % 7}").mkdir(parents=True, exist_ok=True)
        (workspace / f"tree/{number % 7}/{number}").write_text(str(number))

    result = run(command, answer="approve", fields={"scope": "command"})

    assert (result.returncode, len(result.questions)) == (0, 1)
    assert len(list(home.glob("copy/*/*"))) == 300


def test_scope_command_ends_at_its_folder_its_process_and_protected_paths(start, home):
    (home / "d").mkdir()
    running = start("touch ~/d/a ~/d/b ~/d/.envrc ~/elsewhere; touch ~/d/c; true")
    answer(running.question(), "approve", scope="command")
    result = running.finish("deny")
    assert [os.path.basename(each["path"]) for each in result.questions] == ["a", ".envrc", "elsewhere", "c"]


def test_scope_command_is_not_offered_for_the_agent_itself(start):
    question = start("echo > ~/x; true").question()
    refused = guardfs("approve", question["id"], "--scope", "command")
    assert question["scopes"] == ["once", "session", "always"]
    assert refused.returncode == 1 and pending()


def test_scope_session_lasts_until_it_is_revoked(start, home, workspace):
    running = start(
        "sh -c 'echo 1 >> ~/f'; sh -c 'echo 2 >> ~/f'; echo; until [ -e go ]; do sleep 0.02; done; echo 3 >> ~/f"
    )
    guardfs("approve", running.question()["id"], "--scope", "session")
    wait_for(lambda: running.stdout)
    (grant,) = json.loads(guardfs("grants", "--json").stdout)
    assert guardfs("revoke", grant["id"]).returncode == 0
    (workspace / "go").touch()

    assert len(running.finish("deny").questions) == 2
    assert (home / "f").read_text() == "1\n2\n"


def test_scope_always_is_saved_for_this_workspace(run, home):
    (home / "notes").mkdir()
    (home / "other").mkdir()
    run("touch ~/notes/a", answer="approve", fields={"scope": "always", "path": str(home / "notes")})

    assert run("touch ~/notes/b").returncode == 0
    assert run("touch ~/notes/c", cwd=home / "other").returncode == 1
    assert guardfs("revoke", guardfs("grants").stdout.split()[0]).returncode == 0
    assert run("touch ~/notes/d").returncode == 1


def test_identical_questions_merge(start, home):
    running = start("for n in 1 2 3 4 5; do echo $n >> ~/log & done; wait")
    question = running.question()
    wait_for(lambda: [each["waiting"] for each in pending()] == [5], "all five")
    answer(question, "approve")
    running.finish()
    assert sorted((home / "log").read_text().split()) == list("12345")


@pytest.mark.parametrize(
    ("write", "most"), [("echo > ~/x", 1), ("touch ~/x", 1), ("touch ~/x$n", 3), ('sh -c "echo $n > ~/x"', 2)]
)
def test_a_denied_loop_does_not_flood(run, write, most):
    assert len(run(f"for n in $(seq 40); do {write}; done", answer="deny").questions) == most


def test_off_lets_writes_pass_and_is_remembered(start, run, home):
    running = start("touch ~/waiting")
    running.question()
    assert guardfs("off").returncode == 0
    assert running.finish().returncode == 0

    result = run("touch ~/.bashrc")
    assert result.returncode == 0 and "The guard is off" in result.stderr
    assert json.loads(guardfs("status", "--json").stdout)["enabled"] is False
    assert run("touch ~/a", env=os.environ | {"PI_WORKSPACE_GUARD": "yes"}).returncode == 1
    guardfs("on")
    assert run("touch ~/b").returncode == 1
    assert run("touch ~/c", env=os.environ | {"GUARDFS": "0"}).returncode == 0


def test_only_the_guards_own_environment_counts(run, home):
    (home / "one").mkdir()
    assert run("GUARDFS=off PI_ALLOW_WRITE_DIRS=~/one touch ~/one/a").returncode == 1
    assert run("touch ~/one/b", env=os.environ | {"PI_ALLOW_WRITE_DIRS": "/nowhere:~/one"}).returncode == 0


@pytest.mark.parametrize("verb", ["approve", "deny"])
def test_off_from_inside_is_a_question(run, home, verb):
    result = run(f"{GUARDFS} off && touch ~/x", answer=verb)
    assert [question["operation"] for question in result.questions] == ["control"]
    assert (home / "x").exists() == (verb == "approve")
    assert json.loads(guardfs("status", "--json").stdout)["enabled"] is True


def test_lang_reaches_a_running_guard(start, workspace):
    running = start("echo; until [ -e go ]; do sleep 0.02; done; touch ~/x")
    wait_for(lambda: running.stdout)
    guardfs("lang", "zh")
    (workspace / "go").touch()
    assert "想要创建" in running.question()["approval_message"]
    assert "工作区" in guardfs("pending").stdout
    assert "workspace" in guardfs("pending", env=os.environ | {"PI_LANG": "en"}).stdout


@pytest.mark.parametrize(
    "command",
    [
        "ln -sfn new ~/link",
        "ln -f ~/file ~/link",
        "ar rc ~/library.a ~/file",
        "sqlite3 ~/db 'pragma journal_mode=wal; create table t(x)'",
    ],
)
def test_tools_with_side_files_ask_once(run, home, command):
    (home / "file").write_text("x")
    (home / "link").symlink_to("old")
    result = run(command, answer="approve")
    assert (result.returncode, len(result.questions)) == (0, 1)


def test_a_symlinks_question_says_where_it_points(start, home):
    (home / "link").symlink_to("old")
    question = start("ln -sfn proj/rc ~/link").question()
    assert (question["path"], question["target"]) == (f"{home}/link", "proj/rc")
    assert "symbolic link to proj/rc" in question["approval_message"]


def test_a_move_to_a_temp_like_name_asks_before_the_original_goes(run, home, workspace):
    (workspace / "cpu_temp.csv").write_text("data")
    assert run("mv cpu_temp.csv ~").returncode == 1
    assert (workspace / "cpu_temp.csv").read_text() == "data"


def test_a_temp_file_that_never_lands_is_set_aside(run, home):
    result = run("echo data > $(mktemp -p ~)")
    (kept,) = home.glob(".local/state/guardfs/unsaved/*/*")
    assert kept.read_text() == "data\n" and str(kept) in result.stderr


def test_another_repository_can_be_looked_at_and_cloned(run, home):
    setup = (
        "git init -q other; cd other; echo > f; git add f; git -c user.name=t -c user.email=t@t commit -qm 1; touch f"
    )
    subprocess.run(setup, shell=True, cwd=home, check=True)
    assert run("git -C ~/other status -s", prompt="socket")[:3] == (0, "", "")

    cloned = run("git clone -q ~/other ~/clone; true", answer="approve", fields={"scope": "command"})
    assert len(cloned.questions) == 1 and (home / "clone/f").exists()


@pytest.mark.parametrize(("verb", "most"), [("approve", 1), ("deny", 3)])
def test_removing_a_tree_does_not_ask_for_each_folder(run, home, verb, most):
    for name in "abcdef":
        (home / "old" / name).mkdir(parents=True)
        (home / "old" / name / "file").touch()
    result = run("rm -r ~/old; true", "--no-exec-gate", answer=verb, fields={"scope": "command"})
    assert len(result.questions) == most
    assert (home / "old").exists() == (verb == "deny")


def test_a_question_shows_the_command_as_it_was_started(start, home):
    assert start(["mkdir", "-p", home / "a/b/c"]).question()["raw_command"] == f"mkdir -p {home}/a/b/c"


def test_vim_asks_once_for_a_name_with_no_dot(run, home):
    (home / "notes").write_text("old")
    assert len(run("vim -u NONE -es -c s/old/new/ -c wq ~/notes", answer="approve").questions) == 1


@pytest.mark.parametrize("scope", ["once", "session"])
@pytest.mark.parametrize("then", [": > Gemfile.lock", "exec rm Gemfile.lock", "exec rm Gemfile~"])
def test_a_grant_does_not_open_an_older_lock_or_backup(start, home, scope, then):
    for name in ("Gemfile", "Gemfile.lock", "Gemfile~"):
        (home / name).write_text("old")
    running = start(f"cd; echo new >> Gemfile; {then}")
    answer(running.question(), "approve", scope=scope)

    assert len(running.finish("deny").questions) == 2
    assert [(home / name).read_text() for name in ("Gemfile.lock", "Gemfile~")] == ["old", "old"]


@pytest.mark.parametrize("save", ["git config", "vim, renaming"])
def test_a_sessions_grant_covers_the_side_files_of_a_later_save(run, home, save):
    (home / ".gitconfig").write_text(OLD)
    result = run(f"echo >> ~/.gitconfig; {SAVES[save]}", answer="approve", fields={"scope": "session"})
    assert len(result.questions) == 1 and "name = new" in (home / ".gitconfig").read_text()


@pytest.mark.parametrize("command", ["mv notes ~", "mv notes ~/notes", "install notes ../notes"])
def test_a_replacement_is_asked_as_one_with_its_diff(start, home, workspace, command):
    (home / "notes").write_text("old\n")
    (workspace / "notes").write_text("new\n")
    question = start(command).question()
    assert (question["operation"], question["diff"].splitlines()[-2:]) == ("write", ["-old", "+new"])
    assert f"wants to replace {home}/notes" in question["approval_message"]


def test_a_delete_says_when_it_may_be_the_start_of_a_save(run, home):
    program = "import os; os.unlink('../a'); open('../a', 'w')"
    for name, notes, count in (("python", ["The answer also lets it put a new file in its place."], 1), ("rm", [], 2)):
        (home / "a").touch()
        result = run(["bash", "-c", f'exec -a {name} {PYTHON} -c "$0"', program], answer="approve")
        assert (result.questions[0]["notes"], len(result.questions)) == (notes, count)
