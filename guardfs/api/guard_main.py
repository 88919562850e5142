"""The process behind a `Sandbox`: `guardfs run`, with a server of commands in place of one command.

Its arguments are three descriptors: a packet socket to the caller, a pidfd of the caller, and a file with the options.
The first packet that it sends holds the session, or else the error that prevented the start.
"""

import gc
import os
import select
import signal
import socket
import sys
import threading
from contextlib import suppress
from functools import partial

from guardfs.api.descriptors import content_of
from guardfs.api.options import options_from
from guardfs.base import wire
from guardfs.base.errors import GuardfsError
from guardfs.base.wire import Message
from guardfs.cli.main import explained
from guardfs.compat.code_cache import use_code_cache


def _end_with(caller: int) -> None:
    """The channel alone would not tell, because the caller's forks keep it open."""
    poller = select.poll()
    poller.register(caller, select.POLLIN)
    poller.poll()
    os.kill(os.getpid(), signal.SIGTERM)


def _guard(channel: socket.socket, settings: Message) -> int:
    from guardfs.runtime.run.prepare import prepare_run

    options = options_from(settings["options"], settings["label"])
    with prepare_run(options) as prepared:
        from guardfs.api.command_server import CommandServer  # only now, so that bubblewrap starts first
        from guardfs.runtime.run.supervisor import RunGuard

        return RunGuard(prepared, partial(CommandServer, channel, settings["has_approver"], prepared.vault)).run()


def main(channel_fd: int, caller: int, settings_fd: int) -> int:
    gc.disable()  # until the imports are done
    use_code_cache()
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) == signal.SIG_IGN:  # the caller's choice, and not meant for its commands
            signal.signal(number, signal.SIG_DFL)
    threading.Thread(target=_end_with, args=(caller,), daemon=True).start()
    channel = socket.socket(fileno=channel_fd)
    try:
        return _guard(channel.dup(), wire.decode(content_of(settings_fd)))
    except GuardfsError as error:
        kind, text = type(error).__name__, str(error)
    except OSError as error:
        kind, text = "SetupError", explained(error)
    print(f"guardfs: {text}", file=sys.stderr, flush=True)
    with suppress(OSError):
        channel.send(wire.encode({"kind": kind, "error": text}))
    return 125


if __name__ == "__main__":
    os._exit(main(*map(int, sys.argv[1:])))
