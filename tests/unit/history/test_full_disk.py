"""The workspace and the store share a small file system, in a mount namespace of the test's own."""

import subprocess
import sys

BEGIN = """import sys; from guardfs.history.checkpoints.recorder import Recorder
from guardfs.history.checkpoints.model import Limits
import os
recorder = Recorder(os.getcwd(), "run", print)
recorder.begin("agent", None, Limits(), lambda done, total: None)
print(*(f"covers {name}: {recorder.covers(os.path.abspath(name))}" for name in sorted(os.listdir())), sep="\\n")
os.system(sys.argv[1])
recorder.end()
print(*recorder.notices, sep="\\n")"""


def on_small_disk(home, script):
    """`run LINE` records a run of that line, `fill FILE` fills the disk, and `free` prints the free kilobytes."""
    prelude = f"""mount -t tmpfs -o size=16m none {home} || exit 9; mkdir {home}/proj; cd {home}/proj
        run() {{ {sys.executable} -c '{BEGIN}' "$1"; }}
        guardfs() {{ {sys.executable} -m guardfs "$@"; echo "status $?"; }}
        fill() {{ cat /dev/zero >"$1" 2>/dev/null; }}
        free() {{ df --output=avail . | tail -1; }}\n"""
    command = ["unshare", "--map-current-user", "--keep-caps", "--mount", "sh", "-c", prelude + script]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=120)
    assert done.returncode == 0 and "Traceback" not in done.stdout, done.stdout
    return done.stdout


def test_a_first_checkpoint_that_does_not_fit_leaves_room_and_promises_only_what_it_holds(home):
    script = "mkdir data; for i in $(seq 90); do head -c 100000 /dev/urandom >data/$i; done; echo x >a; run true; free"
    printed = on_small_disk(home, script)

    assert "covers a: True\ncovers data: False" in printed
    assert "the disk is nearly full" in printed
    assert int(printed.split()[-1]) > 3000


def test_a_rewind_works_on_a_disk_that_is_full_to_the_last_block(home):
    script = "echo kept >a; echo kept >b; run 'rm a; echo lost >b'; fill ../other; guardfs rewind --yes; cat a b"

    assert on_small_disk(home, script).endswith("status 0\nkept\nkept\n")


def test_a_rewind_frees_the_disk_that_the_run_filled(home):
    script = """head -c 2000000 /dev/urandom >a; sum=$(cksum a); run 'rm a; cat /dev/zero >junk'
        guardfs rewind --yes --force; ls; test "$sum" = "$(cksum a)" """

    assert on_small_disk(home, script).endswith("status 0\na\n")


def test_a_rewind_that_runs_out_of_room_says_how_far_it_got_and_can_be_finished(home):
    script = """head -c 2000000 /dev/urandom >big; echo kept >small; run 'rm big small'; fill ../other
        guardfs rewind --yes; ls -A; rm ../other; guardfs rewind --yes; ls -A"""
    first, _, second = on_small_disk(home, script).partition("status 1\nsmall\n")

    assert ("Done" in first, "1 of 2" in first, "big: No space left on device" in first) == (False, True, True)
    assert second.endswith("status 0\nbig\nsmall\n")
