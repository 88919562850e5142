"""The caller's side of one command: sends it to the guard, and collects its output and its result."""

import codecs
import math
import os
import selectors
import shutil
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import BinaryIO, Literal

from guardfs.api.descriptors import memory_file
from guardfs.api.errors import CommandTimeoutError, error_from
from guardfs.api.guard_process import GuardProcess
from guardfs.api.values import Refusal, Result, from_json
from guardfs.base import wire
from guardfs.base.errors import UsageError
from guardfs.base.language import tr
from guardfs.base.terms import REFUSED_STATUS
from guardfs.base.wire import Message

StrPath = str | os.PathLike[str]
CommandLine = str | Sequence[StrPath]
Environment = Mapping[str, str | None]
Stream = Literal["stdout", "stderr"]
OnOutput = Callable[[Stream, str], object]

MAX_OUTPUT_BYTES = 64 << 20
_STREAMS: tuple[Stream, ...] = ("stdout", "stderr")
_READ_BYTES = 1 << 20  # the most that a pipe holds
_STRAGGLER_SECONDS = 0.2  # for the `tee` of a process substitution and its like
_SHELL = shutil.which("bash", path=os.defpath) or "/bin/sh"


class Command:
    """Checks its arguments as it is made. One thread calls `run`, and any may call `cancel`."""

    def __init__(
        self,
        command: CommandLine,
        input: str | bytes | None = None,
        cwd: StrPath | None = None,
        env: Environment | None = None,
        timeout: float | None = None,
        fails_on_refusal: bool = False,
        max_output: int = MAX_OUTPUT_BYTES,
    ) -> None:
        words = [_SHELL, "-c", command] if isinstance(command, str) else command or ()
        self._request: Message = {
            "argv": [os.fspath(word) if isinstance(word, os.PathLike) else word for word in words],
            "cwd": os.path.expanduser(cwd or ""),
            "env": dict(env or {}),
            "timeout": timeout,
        }
        _check(**self._request)
        self._input = None if input is None else as_bytes(input)
        self._fails_on_refusal, self._max_output = fails_on_refusal, max_output
        self.output = {stream: bytearray() for stream in _STREAMS}
        self.is_truncated = self._is_cancelled = False
        self._connection: socket.socket | None = None

    def run(self, guard: GuardProcess, on_output: OnOutput | None = None) -> Message:
        """Returns the guard's reply. If it is interrupted, or `on_output` raises, it first kills the command."""
        with ExitStack() as stack:
            connection, pipes = self._send(guard, stack)
            self._connection = connection
            if self._is_cancelled:
                self.cancel()
            line = bytearray()
            try:
                self._collect(connection, pipes, line, on_output)
            except BaseException:
                self.cancel()
                with suppress(OSError):
                    while not line.endswith(b"\n") and (chunk := connection.recv(_READ_BYTES)):
                        line += chunk
                raise
        if not line.endswith(b"\n"):
            raise guard.closed_error()
        if "error" in (reply := wire.decode(bytes(line))):
            raise error_from(reply)
        if reply["timed_out"] and not self._is_cancelled:
            seconds = f"{self._request['timeout']:g}"
            error = CommandTimeoutError(
                tr("The command was killed after {seconds} seconds. Give it a longer timeout.", seconds=seconds)
            )
            error.result = self.result(reply)
            raise error
        return reply

    def cancel(self) -> None:
        """Has the guard kill the command's processes, after which `run` returns."""
        self._is_cancelled = True
        if self._connection is not None:
            with suppress(OSError):
                self._connection.send(b".", socket.MSG_NOSIGNAL)

    def result(self, reply: Message) -> Result:
        return Result(
            returncode=reply["returncode"] or (REFUSED_STATUS if self._fails_on_refusal and reply["refused"] else 0),
            stdout=self.output["stdout"].decode(errors="replace"),
            stderr=self.output["stderr"].decode(errors="replace"),
            refused=[from_json(Refusal, each) for each in reply["refused"]],
            truncated=self.is_truncated,
        )

    def _send(self, guard: GuardProcess, kept: ExitStack) -> tuple[socket.socket, list[int]]:
        """Returns the socket for the reply, and the pipes of the output. `kept` closes them."""
        with ExitStack() as given:
            ours, theirs = socket.socketpair()
            kept.enter_context(ours).setblocking(True)
            given.enter_context(theirs)
            request = given.enter_context(memory_file(wire.encode(self._request)))
            stdin = given.enter_context(_input_file(self._input))
            readers, writers = [], []
            for _ in _STREAMS:
                reader, writer = os.pipe()
                kept.callback(os.close, reader)
                given.callback(os.close, writer)
                readers.append(reader)
                writers.append(writer)
            guard.send([theirs.fileno(), request.fileno(), stdin.fileno(), *writers, *readers])
        return ours, readers

    def _collect(self, connection: socket.socket, pipes: list[int], line: bytearray, hear: OnOutput | None) -> None:
        """Reads the reply into `line`, and the output until it ends. A background job cannot hold this up for long."""
        decoders = {stream: codecs.getincrementaldecoder("utf-8")("replace") for stream in _STREAMS}
        deadline, is_last_look = math.inf, False
        with selectors.PollSelector() as selector:
            for source, name in ((connection.fileno(), None), *zip(pipes, _STREAMS, strict=True)):
                selector.register(source, selectors.EVENT_READ, name)
            while selector.get_map() and not is_last_look:
                seconds = deadline - time.monotonic()
                is_last_look = seconds <= 0
                for key, _ in selector.select(None if seconds == math.inf else seconds):
                    try:
                        chunk = os.read(key.fd, _READ_BYTES)
                    except ConnectionResetError:
                        chunk = b""
                    if key.data is None:
                        line += chunk
                        if not chunk or line.endswith(b"\n"):
                            selector.unregister(key.fileobj)
                            deadline = time.monotonic() + _STRAGGLER_SECONDS
                        continue
                    if not chunk:
                        selector.unregister(key.fileobj)
                    room = self._max_output - len(self.output[key.data])
                    self.output[key.data] += chunk[:room]
                    self.is_truncated |= len(chunk) > room
                    if hear and (text := decoders[key.data].decode(chunk, final=not chunk)):
                        hear(key.data, text)


def as_bytes(content: str | bytes) -> bytes:
    if isinstance(content, str):
        return content.encode(errors="surrogateescape")
    if not isinstance(content, bytes | bytearray | memoryview):
        raise UsageError(tr("{text} cannot be written. Give text or bytes.", text=f"{content!a:.200}"))
    return content


def _input_file(content: bytes | None) -> BinaryIO:
    return open(os.devnull, "rb") if content is None else memory_file(content)


def _check(argv: list[str], cwd: str, env: Environment, timeout: float | None) -> None:
    if not argv:
        raise UsageError(tr("The command is empty. Give a shell line, or a list that starts with a program."))
    if timeout is not None and not (isinstance(timeout, int | float) and timeout >= 0):
        raise UsageError(tr("{text} is not a number of seconds", text=repr(timeout)))
    for text in (*argv, cwd, *env, *(value for value in env.values() if value is not None)):
        if not isinstance(text, str) or "\0" in text or not _can_be_encoded(text):
            raise UsageError(tr("{text} cannot be passed to a program. Give text with no NUL.", text=f"{text!a:.200}"))
    for name in env:
        if not name or "=" in name:
            raise UsageError(tr("{text} cannot be the name of a variable. Choose another.", text=f"{name!a:.200}"))


def _can_be_encoded(text: str) -> bool:
    try:
        os.fsencode(text)
    except UnicodeEncodeError:
        return False
    return True
