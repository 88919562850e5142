"""Runs one tool call as a process group, which never outlives the call."""

import os
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress

import trio

from guardfs.base.language import tr
from guardfs.base.wire import Message
from guardfs.frontends.mcp import results
from guardfs.frontends.mcp.results import Capture

_GRACE_SECONDS = 1.0


async def run_command(argv: Sequence[str], folder: str, timeout: float) -> Message:
    try:
        # A session of its own also keeps it off the agent's terminal.
        process = await trio.lowlevel.open_process(
            argv,
            cwd=folder,
            env=os.environ | {"PWD": folder},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    except OSError as error:
        status = results.NOT_FOUND if isinstance(error, FileNotFoundError) else results.NOT_EXECUTABLE
        return results.failure(
            status, tr("Cannot start {program}: {cause}.", program=error.filename or argv[0], cause=error.strerror)
        )

    stdout, stderr = Capture(), Capture()
    status_in_time = None
    async with trio.open_nursery() as readers:
        readers.start_soon(_read, process.stdout, stdout)
        readers.start_soon(_read, process.stderr, stderr)
        try:
            with trio.move_on_after(timeout):
                status_in_time = await process.wait()
        finally:
            await _end_group(process)
        # A child that has left the group may hold the pipes open.
        readers.cancel_scope.relative_deadline = _GRACE_SECONDS
    return _result(status_in_time, timeout, stdout, stderr)


async def _read(stream: trio.abc.ReceiveStream | None, capture: Capture) -> None:
    if stream is not None:
        async with stream:
            async for chunk in stream:
                capture.add(bytes(chunk))


async def _end_group(process: trio.Process) -> None:
    for number in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, number)
        with trio.move_on_after(_GRACE_SECONDS, shield=True):
            await process.wait()


def _result(status: int | None, timeout: float, stdout: Capture, stderr: Capture) -> Message:
    if status == 0:
        return results.success((stdout if stdout.size else stderr).as_output())
    if status is None:
        error = tr(
            "The tool timed out after {seconds} seconds, and was ended.\n{output}",
            seconds=f"{timeout:g}",
            output=stderr.as_error(),
        )
        return results.failure(results.TIMED_OUT, error.strip(), stdout.as_output())
    status = status if status > 0 else 128 - status
    return results.failure(
        status, stderr.as_error() or tr("The tool ended with status {status}.", status=status), stdout.as_output()
    )
