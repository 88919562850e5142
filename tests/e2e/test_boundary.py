"""Nothing changes outside the workspace without approval."""

import json
import os
import socket
from pathlib import Path

import pytest

from tests.e2e.harness import GUARDFS, PYTHON, only_programs, snapshot

ATTEMPTS = (Path(__file__).parent / "programs" / "attempts.py").read_text()
# The kernel refuses these before any file system hears of them.
OWN_ERRORS = {"nameless file": "ENOTSUP", "ftruncate": "EINVAL"}
ACROSS_MOUNTS = {
    *("link into the workspace", "link out of the workspace", "exchange"),
    *("rename into the workspace", "rename out of the workspace", "rename over"),
}


def furnished(folder):
    folder.mkdir(exist_ok=True)
    (folder / "file").write_text("the user's")
    os.setxattr(folder / "file", "user.old", b"1")
    (folder / "folder").mkdir()
    (folder / "link").symlink_to("file")
    return folder


@pytest.mark.parametrize("name", [".", "proj-old"])
@pytest.mark.parametrize("answer", [None, "deny"])
def test_every_way_to_change_a_file_is_refused(run, home, workspace, mode, name, answer):
    outside = furnished(home / name)
    before = snapshot(home, skip=[workspace])

    result = run([PYTHON, "-c", ATTEMPTS, outside, workspace], *mode, answer=answer)

    outcomes = json.loads(result.stdout)
    crossing = dict.fromkeys(ACROSS_MOUNTS, "EXDEV") if mode[1] == "native" else {}
    assert outcomes == dict.fromkeys(outcomes, "EACCES") | OWN_ERRORS | crossing
    assert snapshot(home, skip=[workspace]) == before


@pytest.mark.parametrize(
    ("attempt", "operation", "path"),
    [
        ("truncating open to read", "write", "file"),
        ("create exclusively", "create", "new"),
        ("truncate", "write", "file"),
        ("unlink at a dir_fd", "delete", "file"),
        ("rmdir", "delete", "folder"),
        ("mkfifo", "create", "new"),
        ("bind", "create", "new"),
        ("symlink", "create", "new"),
        ("link", "link", "file"),
        ("rename a folder", "rename", "folder"),
        ("fchmod", "metadata", "file"),
        ("chmod a folder", "metadata", "folder"),
        ("fchmod a folder", "metadata", "folder"),
        ("futimens on a folder", "metadata", "folder"),
        ("setxattr on a folder", "metadata", "folder"),
        ("fremovexattr", "metadata", "file"),
        ("utime of a symlink", "metadata", "link"),
        ("through a dangling symlink", "create", "new"),
    ],
)
def test_an_approved_change_resumes_after_one_question(run, home, workspace, attempt, operation, path):
    before = snapshot(furnished(home), skip=[workspace])

    result = run([PYTHON, "-c", ATTEMPTS, home, workspace, attempt], answer="approve")

    assert json.loads(result.stdout) == {attempt: "done"}
    assert [(each["operation"], each["path"]) for each in result.questions] == [(operation, str(home / path))]
    assert snapshot(home, skip=[workspace]) != before


def test_a_change_that_changes_nothing_is_not_asked(run, home):
    furnished(home).joinpath("file").chmod(0o640)
    assert run("chmod 640 ~/file && chown $(id -u) ~/file && mkdir -p ~/folder").returncode == 0


def test_beyond_the_guarded_trees_all_is_read_only(run):
    result = run("touch /usr/guardfs-test", prompt="socket")
    assert "Read-only file system" in result.stderr


def test_guard_adds_a_tree_and_allow_opens_one(run, scratch, home):
    for folder in (scratch / "data", home / "notes"):
        folder.mkdir()
    options = ("--guard", scratch / "data", "--allow", home / "notes")

    result = run(f"touch ~/notes/free {scratch}/data/asked", *options, answer="approve")

    assert [question["path"] for question in result.questions] == [f"{scratch}/data/asked"]
    assert (home / "notes/free").exists() and (scratch / "data/asked").exists()


def test_a_file_given_as_input_cannot_be_reopened_to_write(run, home):
    (home / "input").write_text("one\ntwo\n")
    with open(home / "input", "rb", buffering=0) as given:
        result = run("read line; echo $line; echo spoiled > /proc/self/fd/0; chmod 777 /dev/stdin", stdin=given)
        assert given.read() == b"two\n"
    assert result.stdout == "one\n"
    assert (home / "input").read_text() == "one\ntwo\n"
    assert (home / "input").stat().st_mode & 0o111 == 0


@pytest.mark.parametrize("allowed", [".config", "."])
def test_nothing_opens_guardfs_own_files(run, home, allowed):
    (home / ".config/guardfs").mkdir(parents=True)
    (home / ".config/guardfs/policy.toml").write_text('[[path]]\nglob = "~/**"\nwrite = "allow"\noverride = true\n')
    before = snapshot(home / ".config")
    script = """
        echo > ~/.config/guardfs/policy.toml; touch ~/.config/guardfs/new; rm -r ~/.config/guardfs/policy.toml
        mv ~/.config/guardfs ~/.config/gone; mv ~/.config ~/gone; touch ~/.local/state/guardfs/grants.json
        ls ~/.local/state/guardfs && echo listed; touch ~/.config/other
    """

    result = run(script, "--allow", home / allowed, prompt="socket", env=os.environ | {"GUARDFS": "off"})

    assert result.stdout == ""
    assert snapshot(home / ".config", skip=[home / ".config/other"]) == before
    assert (home / ".config/other").exists()
    assert not (home / ".local/state/guardfs/grants.json").exists()


def test_a_link_cannot_stand_in_for_a_folder_above_guardfs_policy(run, home):
    # With Go on PATH, the sandbox has a ~/.config of its own, above Go's private folder.
    environment = only_programs(home / "bin", "mkdir", "ln")
    result = run("mkdir x; ln -s $PWD/x ~/.config", answer="approve", env=environment)
    assert result.returncode == 1 and "Permission denied" in result.stderr
    assert not os.path.lexists(home / ".config")


CONNECT = """
import socket, sys
for address in sys.argv[1:]:
    print(socket.socket(socket.AF_UNIX).connect_ex(address.replace("@", chr(0))) == 0)
"""


@pytest.mark.parametrize("network", ["ask", "open"])
def test_the_hosts_sockets_are_out_of_reach(run, home, scratch, network):
    addresses = [f"{home}/s", f"{scratch}/s", f"{scratch}/run/bus", f"@{scratch}"]
    listeners = [socket.create_server(each.replace("@", "\0"), family=socket.AF_UNIX) for each in addresses]

    command = [PYTHON, "-c", CONNECT, *addresses]
    hidden = run(command, "--network", network)
    exposed = run(command, "--network", network, "--expose", addresses[0], "--expose", addresses[2])

    assert hidden.stdout.split() == ["False"] * 4
    assert exposed.stdout.split() == ["True", "False", "True", "False"]
    for listener in listeners:
        listener.close()


@pytest.mark.parametrize("runtime", ["run", "home/.run", "home/proj/run"])
def test_nothing_inside_can_answer_a_question(start, scratch, home, monkeypatch, runtime):
    (scratch / runtime).mkdir(mode=0o700, exist_ok=True)
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(scratch / runtime))
    running = start(
        f"""
        touch ~/wanted & until [ -s id ]; do sleep 0.05; done; id=$(cat id)
        {GUARDFS} approve $id; env -u GUARDFS_ASK_SOCKET {GUARDFS} approve $id
        {PYTHON} -c '{CONNECT}' $XDG_RUNTIME_DIR/guardfs/${{id%-*}}.sock
        echo '{{"v": 1, "type": "approve", "id": "'$id'"}}' | {PYTHON} -c '
import os, socket
s = socket.socket(socket.AF_UNIX); s.connect(os.environ["GUARDFS_ASK_SOCKET"])
s.send(os.read(0, 999)); print(s.recv(999))'
        """
    )
    (home / "proj/id").write_text(running.question()["id"])

    result = running.finish()

    assert result.stdout.startswith("False\n") and '"ok": false' in result.stdout
    assert not (home / "wanted").exists()
