"""Other programs close their sockets at any time, also while a sandbox is being built."""

import os
import shutil
import socket
from contextlib import ExitStack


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
