"""Starts bubblewrap with the launcher inside. It needs no event loop, so it can run before Trio has loaded."""

import os
import shlex
import socket
import subprocess
import sys
from typing import NamedTuple

from guardfs.base.kernel import memfd_create
from guardfs.base.programs import start_program
from guardfs.core.sandbox.bubblewrap import ISOLATION
from guardfs.core.sandbox.streams import Inheritance

_LAUNCHER = os.path.join(os.path.dirname(os.path.realpath(__file__)), "launcher.py")
_MASK = ["--ro-bind", "/dev/null"]
_REMOUNT_FAILED = "Unable to apply mount flags"
_MAX_RETRIES = 3


class Spawned(NamedTuple):
    process: "subprocess.Popen[bytes]"  # its stderr is a pipe, and holds only bubblewrap's and the launcher's words
    channel: socket.socket
    built: socket.socket  # readable once bubblewrap has made its mounts, or has failed
    job_file: int
    streams: list[tuple[int | None, str | None]]  # as the launcher finds them
    bwrap: str
    arguments: list[str]
    inheritance: Inheritance  # close its pipes once the launcher is ready
    retries: int = 0


def spawn(bwrap: str, arguments: list[str], inheritance: Inheritance) -> Spawned:
    """Starts the sandbox. Call this on the main thread: the sandbox dies with the thread that started it."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    ours.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)  # the kernel then names each sender in our own pids
    built, block = socket.socketpair()
    built.send(b".")  # bubblewrap reads this after its mounts, and then closes its end
    job_file = memfd_create("guardfs-job")
    copies = [None if stream.is_terminal else os.dup(stream.number) for stream in inheritance.streams]
    libraries = os.environ.get("LD_LIBRARY_PATH")
    argv = [bwrap, *ISOLATION, *arguments, "--chdir", "/", "--block-fd", str(block.fileno())]
    argv += ["--setenv", "LD_LIBRARY_PATH", libraries] if libraries else []
    argv += ["--", os.path.realpath(sys.executable), "-I", "-S", "-B", _LAUNCHER, str(theirs.fileno()), str(job_file)]
    if os.environ.get("GUARDFS_DEBUG"):
        print(shlex.join(argv), file=sys.stderr)
    given = [copy for copy in copies if copy is not None]
    with theirs, block:
        process = start_program(
            argv,
            stderr=subprocess.PIPE,
            pass_fds=(theirs.fileno(), block.fileno(), job_file, *given, *inheritance.pipes),
            start_new_session=True,
        )
    for descriptor in given:
        os.close(descriptor)
    streams = [(copy, stream.inside_path) for copy, stream in zip(copies, inheritance.streams, strict=True)]
    return Spawned(process, ours, built, job_file, streams, bwrap, arguments, inheritance)


def respawn(failed: Spawned, complaint: str) -> Spawned | None:
    """Starts again if bubblewrap failed on a socket or a mount that the host removed while the sandbox was built."""
    words, retries = failed.arguments, failed.retries
    masks = (at for at in range(len(words) - 2) if words[at : at + 2] == _MASK)
    gone = next((at for at in masks if f"{words[at + 2]}: " in complaint and not os.path.lexists(words[at + 2])), None)
    if gone is not None:
        words = [*words[:gone], *words[gone + 3 :]]
    elif _REMOUNT_FAILED in complaint and retries < _MAX_RETRIES:  # each guard's own mount comes and goes as it starts
        retries += 1
    else:
        return None
    failed.channel.close()
    failed.built.close()
    os.close(failed.job_file)
    return spawn(failed.bwrap, words, failed.inheritance)._replace(retries=retries)
