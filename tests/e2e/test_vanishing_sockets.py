"""Other programs close their sockets and remove their mounts at any time, also while a sandbox is being built."""

import os
import shutil
import socket
from contextlib import ExitStack

import pytest


def test_a_socket_that_goes_during_the_start_does_not_stop_the_run(run, scratch):
    for folder in ("bin", "sockets", "sockets/inner"):
        (scratch / folder).mkdir()
    # It removes them after the mount plan was made, just before bubblewrap would mask them.
    wrapper = scratch / "bin/bwrap"
    removal = f"rm -rf {scratch}/sockets/gone {scratch}/sockets/inner"
    wrapper.write_text(f'#!/bin/sh\ncase "$*" in *sockets/stays*) {removal};; esac\nexec {shutil.which("bwrap")} "$@"')
    wrapper.chmod(0o755)
    with ExitStack() as stack:
        for name in ("gone", "inner/gone", "stays"):
            stack.enter_context(socket.create_server(str(scratch / "sockets" / name), family=socket.AF_UNIX))
        reading, writing = os.pipe()
        stack.callback(os.close, reading)
        os.write(writing, b"piped\n")
        os.close(writing)

        result = run(
            f"cd {scratch}/sockets; stat -c '%n: %F' *; cat <&{reading}",
            env=os.environ | {"PATH": f"{scratch}/bin:{os.environ['PATH']}"},
            pass_fds=[reading],
        )

    assert result[:3] == (0, "stays: character special file\npiped\n", "")


@pytest.mark.parametrize(("failures", "status"), [(2, 0), (100, 125)])
def test_a_mount_that_goes_during_the_start_is_tried_again_a_few_times(run, scratch, failures, status):
    (scratch / "bin").mkdir()
    (tries := scratch / "tries").touch()
    # The moment cannot be hit on purpose, so this stand-in fails with bubblewrap's words for it.
    complaint = "bwrap: Can't bind mount / on /: Unable to apply mount flags: remount /newroot/a: No such file"
    fail = f'echo >>{tries}; [ $(wc -l <{tries}) -gt {failures} ] || {{ echo "{complaint}" >&2; exit 1; }}'
    wrapper = scratch / "bin/bwrap"
    wrapper.write_text(f'#!/bin/sh\ncase "$*" in *launcher.py*) {fail};; esac\nexec {shutil.which("bwrap")} "$@"')
    wrapper.chmod(0o755)

    result = run("true", env=os.environ | {"PATH": f"{scratch}/bin:{os.environ['PATH']}"})

    assert (result.returncode, len(tries.read_text())) == (status, min(failures + 1, 4)), result.stderr
