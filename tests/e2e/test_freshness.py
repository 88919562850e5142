"""The kernel remembers names in the home, and a new command still sees all that the host has done."""

import os
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

from tests.e2e.harness import answer
from tests.e2e.lived_in import PRIVATE_KEY, make_repository, on_host, write

WARM = "find ~/tree -size +1M; grep -r needle ~/tree"


def converse(start, script):
    """The sandbox runs `script` for each line that it is sent, and then reports."""
    ours, theirs = socket.socketpair()
    ours.settimeout(60)
    running = start(f"{WARM}; while read line; do {{ {script}; echo .; }} >&0 2>&1; done", stdin=theirs)
    theirs.close()
    replies = ours.makefile()

    def turn(line=""):
        ours.sendall(f"{line}\n".encode())
        return "".join(iter(replies.readline, ".\n"))

    return running, turn


def test_no_stale_read_in_a_thousand_saves(start, home):
    """Each round changes a file that the kernel remembers, which a file that has only just changed never is."""
    write(home / "tree", {f"{number}/a": "old\n" for number in range(1000)})
    time.sleep(2.1)
    _, turn = converse(start, "/usr/bin/stat -c %s ~/tree/$line/a && /bin/cat ~/tree/$line/a")
    assert turn(0) == "4\nold\n"
    stale = []
    for number in range(1000):
        folder, text = home / f"tree/{number}", f"round {number}\n"
        if number % 4 == 1:
            (folder / "draft").write_text(text)
            os.replace(folder / "draft", folder / "a")
        else:
            if number % 4 == 2:
                (folder / "a").unlink()
            elif number % 4 == 3:
                folder.rename(home / f"tree/old{number}")
            write(folder, {"a": text})
        stale += [] if (seen := turn(number)) == f"{len(text)}\n{text}" else [(number, seen)]

    assert stale == []


def test_a_write_through_another_hard_link_shows(start, home):
    write(home / "tree", {str(number): "" for number in range(200)} | {"sub/a": "1"})
    os.link(home / "tree/sub/a", home / "other")
    time.sleep(2.1)
    _, turn = converse(start, "/usr/bin/stat -c %s ~/tree/sub/a")
    assert turn() == "1\n"
    (home / "other").write_text("123")
    assert turn() == "3\n"


def test_a_file_that_was_read_freely_is_judged_anew_when_it_becomes_a_secret(start, home):
    """Neither a move of its folder nor a symlink to it changes the file itself."""
    token = "ghp_MadeUp4711abcdefghijklmnopqrstuvwx00"
    write(home / "tree", {"keys/secring.gpg": "moved\n", "linked": f"GITHUB_TOKEN={token}\n", "saved": "plain\n"})
    time.sleep(2.1)
    running, turn = converse(start, "/bin/cat ~/$line")
    assert [turn("tree/keys/secring.gpg"), turn("tree/saved")] == ["moved\n", "plain\n"]
    assert token in turn("tree/linked")

    (home / "tree/keys").rename(home / ".gnupg")
    (home / "tree/.env").symlink_to("linked")
    (home / "tree/saved").write_text(PRIVATE_KEY)

    assert (shown := turn("tree/.env")).startswith("GITHUB_TOKEN=ghp_") and token not in shown
    for path in (".gnupg/secring.gpg", "tree/saved"):
        with ThreadPoolExecutor() as pool:
            reply = pool.submit(turn, path)
            answer(running.question(), "deny")
            assert "Permission denied" in reply.result()


def test_a_running_program_lists_what_the_host_has_just_made_and_removed(start, home):
    write(home / "tree", {f"many/{number}": "" for number in range(200)} | {"sub/a": "", "sub/b": ""})
    time.sleep(2.1)
    _, turn = converse(start, "cd ~/tree/sub; echo *")
    assert [turn(), turn(), turn()] == ["a b\n"] * 3
    (home / "tree/sub/c").touch()
    assert turn() == "a b c\n"
    (home / "tree/sub/a").unlink()
    assert turn() == "b c\n"


def test_a_process_keeps_its_place_in_a_folder_that_the_host_touches(start, home):
    write(home / "tree", {f"a/{number}": "" for number in range(200)})
    _, turn = converse(start, "[ $line ] && cd ~/tree/a; /bin/pwd -P")
    turn("enter")
    (home / "tree/a").chmod(0o700)
    assert turn() == f"{home}/tree/a\n"


def test_host_and_sandbox_commit_in_turn_and_none_is_lost(start, home):
    write(home / "tree", {str(number): "" for number in range(200)})
    make_repository(home, home / "tree")
    running, turn = converse(start, "cd ~/tree; echo inside >> 0; git commit -qam inside")
    subprocess.run([running.process.args[0], "off"], check=True, capture_output=True)
    for _ in range(12):
        assert turn() == ""
        on_host("echo outside >> 0; git commit -qam outside", home / "tree")

    assert on_host("git rev-list --count HEAD; git status --short", home / "tree") == "25\n"
    assert (home / "tree/0").read_text() == "inside\noutside\n" * 12


def test_git_sees_the_settings_hooks_and_merge_that_the_host_has_just_made(start, home, workspace):
    write(home / "tree", {str(number): "" for number in range(200)})
    make_repository(home, workspace)
    look = "git config a.b; git rev-parse -q --verify MERGE_HEAD | wc -l; git commit -q --allow-empty -m next"
    _, turn = converse(start, look)
    assert [turn(), turn()] == ["0\n", "0\n"]
    write(workspace / ".git", {"hooks/pre-commit": "#!/bin/sh\necho hook; exit 1\n"})
    on_host("chmod +x .git/hooks/pre-commit; git config a.b c; git rev-parse HEAD^ > .git/MERGE_HEAD", workspace)
    assert turn() == "c\n1\nhook\n"
    on_host("rm -r .git/hooks .git/MERGE_HEAD; git config --unset a.b", workspace)
    assert turn() == "0\n"


def test_a_running_program_opens_the_head_that_the_host_has_just_set(start, home, workspace):
    """No program starts between the turns, so nothing waits for the kernel to forget. An open file stays as it is."""
    write(home / "tree", {str(number): "" for number in range(200)})
    make_repository(home, workspace)
    write(workspace / ".git", {"HEAD": "old\n"})
    time.sleep(2.1)
    look = "[ $line ] && exec 3<.git/HEAD; read new <.git/HEAD; read old </proc/self/fd/3; echo $old $new"
    _, turn = converse(start, look)
    assert turn("open") == "old old\n"
    write(workspace / ".git", {"HEAD.lock": "new\n"})
    os.replace(workspace / ".git/HEAD.lock", workspace / ".git/HEAD")
    assert [turn(), turn()] == ["old new\n"] * 2


def test_git_sees_the_home_settings_that_the_host_has_just_made(start, home, workspace):
    write(home, {f"tree/{number}": "" for number in range(200)} | {".config/other": ""})
    _, turn = converse(start, "git config a.b")
    assert turn() == ""
    write(home, {".config/git/ignore": ""})
    assert turn() == ""
    write(home, {".config/git/config": "[a]\nb = c\n"})
    assert turn() == "c\n"


def test_an_inner_sandbox_keeps_its_mount_on_a_name_that_was_missing(start, home, workspace):
    write(home / "tree", {str(number): "" for number in range(200)})
    make_repository(home, workspace)
    inner = "bwrap --bind / / --ro-bind README $PWD/.git/MERGE_MSG sh -c '/bin/true; /bin/cat .git/MERGE_MSG'"
    _, turn = converse(start, f"[ -e .git/MERGE_MSG ] || {inner}")
    assert turn() == "first\n"


def test_a_read_only_folder_is_native_and_hides_its_secrets_and_sockets(run, home):
    write(home / "lib", {"a": "text", "app/.env": "secret"})
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(home / "lib/socket"))
        script = "cd ~/lib; stat -fc %T .; cat a app/.env; test -S socket && echo shown; echo b > b"
        result = run(script, "--read-only", home / "lib")

    assert result.stdout.splitlines()[1:] == ["text"] and "fuse" not in result.stdout
    assert "Read-only file system" in result.stderr
    assert run("true", "--read-only", home).returncode == 125
