"""`[limits]`: a runaway program meets a limit that names itself."""

import json
import sys

import psutil

from tests.e2e.harness import GUARDFS, guardfs, wait_for
from tests.e2e.lived_in import write
from tests.e2e.test_machines import machine, programs  # noqa: F401
from tests.e2e.test_service import cgroup, journal, manager, systemctl  # noqa: F401

# ruff: noqa: F811
POLICY = ".config/guardfs/policy.toml"
FORKS = """
import os, sys
count = 0
try:
    while count < 200:
        if not os.fork():
            sys.stdin.read(); os._exit(0)
        count += 1
except BlockingIOError:
    pass
print(count, flush=True); sys.stdin.read()
"""
# Twelve processes share 40 MB, which counts once. Then one takes more than the limit.
HOG = """
import os, sys, time
shared = b"x" * (40 << 20)
for _ in range(12):
    if not os.fork():
        time.sleep(60); os._exit(0)
time.sleep(0.3)
if not (hog := os.fork()):
    more = b"x" * (300 << 20); time.sleep(60)
print(os.wait() == (hog, 9))
"""
# The limit is met only until the threads have been told to end.
BURST = """
import threading
go = threading.Event()
try:
    for _ in range(200):
        threading.Thread(target=go.wait).start()
finally:
    go.set()
"""
# 70 MB that are mapped as well as held count once. Then a child fills a memfd that nobody maps.
MEMFDS = """
import mmap, os, time
def filled(descriptor, megabytes):
    for _ in range(megabytes):
        os.write(descriptor, bytes(1 << 20))
    return descriptor
named = os.open("/dev/shm/b", os.O_RDWR | os.O_CREAT)
maps = [mmap.mmap(filled(os.memfd_create("a"), 50), 0), mmap.mmap(filled(named, 20), 0)]
for each in maps:
    each[::4096]
time.sleep(0.3)
if not (hog := os.fork()):
    filled(os.memfd_create("c"), 100); time.sleep(60)
print(os.wait() == (hog, 9))
"""
SMALL_DISK = "mount -t tmpfs -o size=40m none $PWD; cd $PWD; echo kept >a"
FILL = "sh -c 'rm a; head -c 37M /dev/zero >big; until [ -e go ]; do sleep 0.05; done; echo went on'"


def logged():
    return [json.loads(line) for line in guardfs("log", "--json").stdout.splitlines()]


def test_forks_stop_at_the_limit_whatever_else_the_person_runs(start, home):
    write(home, {POLICY: "[limits]\nprocesses = 20\n"})
    running = start([sys.executable, "-c", FORKS], stdin=-1)
    wait_for(lambda: running.stdout and any("limit of 20" in str(row) for row in logged()), "the limit")
    running.process.stdin.close()

    done = running.finish()
    assert done.stdout == "19\n"
    assert "limit of 20 processes" in done.stderr and "`processes` under `[limits]`" in done.stderr


def test_a_limit_that_is_met_for_a_moment_is_named_and_one_that_is_not_met_is_not(run, home, workspace):
    write(home, {POLICY: "[limits]\nprocesses = 20\n"})

    failed, reviewed = run([sys.executable, "-c", BURST]), guardfs("review", cwd=workspace)
    modest = run([sys.executable, "-c", BURST.replace("200", "18") + "exit(1)"])

    assert "can't start new thread" in failed.stderr
    assert ["met its limit of 20 processes" in each for each in (failed.stderr, reviewed.stdout)] == [True, True]
    assert (modest.returncode, modest.stderr) == (1, "")


def test_a_memfd_counts_once_whether_or_not_it_is_mapped(run, home, workspace):
    write(home, {POLICY: "[limits]\nmemory_megabytes = 130\n"})

    done = run([sys.executable, "-c", MEMFDS], "--fail-on-refusal")

    assert (done.returncode, done.stdout) == (3, "True\n"), done.stderr
    assert "met its limit of 130 MB" in guardfs("review", cwd=workspace).stdout


def test_the_largest_program_ends_at_the_memory_limit_and_the_others_go_on(run, home):
    write(home, {POLICY: "[limits]\nmemory_megabytes = 250\n"})

    done = run([sys.executable, "-c", HOG])

    assert (done.returncode, done.stdout) == (0, "True\n")
    assert "limit of 250 MB" in done.stderr and "`memory_megabytes` under `[limits]`" in done.stderr


def test_files_in_memory_count(run, home):
    write(home, {POLICY: "[limits]\nmemory_megabytes = 50\n"})

    done = run("head -c 60M /dev/zero >/dev/shm/big; sleep 60")

    assert done.returncode == 137 and "limit of 50 MB" in done.stderr


def test_a_nearly_full_disk_ends_an_unattended_run_which_can_still_be_rewound(machine):
    done = machine(SMALL_DISK, f"guardfs run --unattended -- {FILL}; echo $?; guardfs rewind --yes >&2; ls; cat a")

    assert done.stdout.split() == ["137", "a", "kept"], done.stderr
    assert "is nearly full" in done.stderr and "free_disk_megabytes" in done.stderr


def test_the_first_checkpoint_does_not_use_up_the_runs_room(machine, home):
    write(home, {POLICY: "[limits]\nfree_disk_megabytes = 100\n"})
    set_up = """head -c 33M /dev/urandom >big; export XDG_STATE_HOME=$HOME/state
        mkdir $XDG_STATE_HOME; mount -t tmpfs -o size=60m none $XDG_STATE_HOME"""

    done = machine(set_up, "guardfs run --unattended -- sh -c 'sleep .1; echo ran'; du -sm $XDG_STATE_HOME")

    assert done.stdout.split()[0] == "ran" and int(done.stdout.split()[1]) > 32, done


def test_a_nearly_full_disk_stops_the_sandbox_until_the_person_answers(machine):
    question = f'{GUARDFS} pending --json | grep -o \'"id": "[^"]*\' | cut -d\'"\' -f4'
    script = f"""guardfs run --prompt socket -- {FILL} &
        until id=$({question}); [ -n "$id" ]; do sleep 0.2; done
        touch go; sleep 0.3; echo answering; guardfs approve $id >&2; wait"""

    done = machine(SMALL_DISK, script)

    assert done.stdout == "answering\nwent on\n", done.stderr


def test_the_whole_sandbox_and_not_the_guard_joins_a_scope_of_the_user_manager(manager, start, home):
    write(home, {POLICY: "[limits]\nprocesses = 500\nmemory_megabytes = 1024\n"})
    manager()
    running = start("sleep 60 & echo ready; wait")
    wait_for(lambda: running.stdout, "the command")
    sleeper = wait_for(
        lambda: [each for each in psutil.Process(running.process.pid).children(True) if each.name() == "sleep"]
    )[0]

    def unit_of(pid):
        with open(f"/proc/{pid}/cgroup") as file:
            return file.read().rpartition("0::")[2].strip().rpartition("/")[2]

    wait_for(lambda: all(unit_of(each.pid).startswith("guardfs-run-") for each in (sleeper, sleeper.parent())))
    shown = systemctl("show", "-p", "TasksMax,MemoryMax", unit_of(sleeper.pid))
    assert set(shown.split()) == {"TasksMax=501", f"MemoryMax={1 << 30}"}
    assert not unit_of(running.process.pid).startswith("guardfs-run-")
