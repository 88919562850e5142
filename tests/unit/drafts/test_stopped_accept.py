"""An accept that is killed, or meets a full disk."""

import os
import subprocess
import sys

import pytest

from guardfs.cli.main import main

# It kills itself just before or after its Nth change of a name, in the real files or in the draft.
KILLED = """import os, sys
from guardfs.cli.main import main
from guardfs.core import restore
remaining = int(sys.argv[1])
def tick():
    global remaining
    if not (remaining := remaining - 1):
        os.kill(os.getpid(), 9)
def counted(function):
    def call(*arguments, **options):
        is_counted = "src_dir_fd" in options or "dir_fd" in options and arguments[0] != ".guardfs-accept"
        is_counted and tick()
        function(*arguments, **options)
        is_counted and tick()
    return call
os.rename, os.unlink = counted(os.rename), counted(os.unlink)
main(["accept", "d1", "--yes"])"""
LOOK = "git log --format=%s; git status --short; git branch; cat a ../notes/n; ls -A . ../notes"


@pytest.mark.parametrize("moment", os.environ.get("ACCEPT_MOMENTS", "9 26").split())
def test_a_killed_accept_can_be_finished_and_then_rewound(project, moment, monkeypatch):
    monkeypatch.chdir(project.top)
    project.person("seq 9 | tee a gone ../notes/n; git init -qb main; git add -A; git commit -qm base")
    project.agent("sed -i s/1/agent/ a ../notes/n; rm gone; echo x > new; git add -A; git commit -qm agent; : > .envrc")
    project.person("sed -i s/9/me/ a ../notes/n")
    before = project.person(LOOK)
    assert subprocess.run([sys.executable, "-c", KILLED, moment], timeout=120).returncode == -9

    assert main(["accept", "d1", "--yes"]) == 1  # .envrc stays
    merged = "agent 2 3 4 5 6 7 8 me"
    expected = f"agent base M a * main {merged} {merged} .: .git a new ../notes: n"
    assert project.person(LOOK).split() == expected.split()
    assert main(["rewind", "d1", "--yes"]) == 0
    assert project.person(LOOK) == before


def test_an_accept_on_a_full_disk_loses_nothing_and_can_be_finished(home):
    draft = """from guardfs.history.drafts.store import Draft; import os
draft = Draft.create("d1", [os.getcwd()])
print(draft.add_layers(draft.workspaces)[0].upper); draft.pin_tree(os.getcwd())"""
    script = f"""mount -t tmpfs -o size=16m none {home} || exit 9; mkdir {home}/proj; cd {home}/proj
        guardfs() {{ {sys.executable} -m guardfs "$@" >&2; echo "status $?"; }}
        echo old | tee big small >/dev/null; upper=$({sys.executable} -c '{draft}')
        echo new >$upper/small; head -c 3000000 /dev/zero | tr '\\0' x >$upper/big
        cat /dev/zero >../other; guardfs accept d1 --yes; cat big small
        truncate -s -2M ../other; guardfs accept d1 --yes; ls -A; cat big small
        rm ../other; guardfs accept d1 --yes; wc -c <big; guardfs rewind --yes; head -qc4 big small"""
    command = ["unshare", "--map-current-user", "--keep-caps", "--mount", "sh", "-c", script]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    expected = "status 1 old old status 1 big small old new status 0 3000000 status 0 old old"
    assert (done.stdout.split(), "Traceback" in done.stderr) == (expected.split(), False), done.stderr
    assert "the disk is full. Free some space" in done.stderr
