"""Tells whether an editor has started this run, and takes nothing from stdin to find out.

It has if the editor's first message is waiting, or if the command is plainly an ACP agent, such as `gemini --acp`.
"""

import os
import re
import select
import socket
import stat
from collections.abc import Sequence

from guardfs.base.kernel import syscall
from guardfs.hints.agents import find_agent

_FLAGS = ("--acp", "--experimental-acp")
_ADAPTERS = {"claude-agent-acp": "claude", "claude-code-acp": "claude", "codex-acp": "codex"}
_PEEK_BYTES = 1 << 16
_WAIT_MILLISECONDS = 2000
_SPLICE_F_NONBLOCK = 2


def started_by_editor(command: Sequence[str]) -> bool:
    """An editor's first message is there before guardfs has loaded. For a slow editor, the command's words help."""
    try:
        return _started_by_editor(command)
    except OSError:  # a stream is closed, or is not connected
        return False


def _started_by_editor(command: Sequence[str]) -> bool:
    modes = [os.fstat(number).st_mode for number in (0, 1)]
    if not all(stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) for mode in modes):
        return False
    mentions_acp = any("acp" in word and _has_acp(word) for word in command)
    if mentions_acp and _names_an_agent(command):
        return True
    poller = select.poll()
    poller.register(0, select.POLLIN | select.POLLRDHUP)
    # An editor keeps its end open. A hang-up means that the input is data, such as a log of the protocol.
    if poller.poll(_WAIT_MILLISECONDS if mentions_acp else 0) != [(0, select.POLLIN)]:
        return False
    return is_opening(_peek(stat.S_ISSOCK(modes[0])))


def adapted_agent(command: Sequence[str]) -> str | None:
    """The profile of the agent behind an adapter, which the command names as a program or a package."""
    if find_agent(command):
        return None
    names = (part.partition("@")[0] for word in command for part in word.split("/"))
    return next((_ADAPTERS[name] for name in names if name in _ADAPTERS), None)


def is_opening(sent: bytes) -> bool:
    """Whether this is an unanswered `initialize`. MCP has one too, but its version is a string."""
    first = sent.lstrip().partition(b"\n")[0]
    signs = (rb'"method"\s*:\s*"initialize"', rb'"protocolVersion"\s*:\s*\d')
    return first.startswith(b"{") and b'"result"' not in sent and all(re.search(sign, first) for sign in signs)


def _has_acp(word: str) -> bool:
    return "acp" in re.split(r"[\W_]+", word)


def _names_an_agent(command: Sequence[str]) -> bool:
    if (found := find_agent(command)) is None:
        return os.path.basename(command[0]).endswith("-acp")
    arguments = command[found[1] + 1 :]
    return "acp" in arguments[:1] or any(flag in arguments for flag in _FLAGS)


def _peek(is_socket: bool) -> bytes:
    if is_socket:
        with socket.socket(fileno=os.dup(0)) as connection:
            return connection.recv(_PEEK_BYTES, socket.MSG_PEEK | socket.MSG_DONTWAIT)
    reader, writer = os.pipe()
    with open(reader, "rb", buffering=0) as copy, open(writer, "wb", buffering=0):
        return copy.read(syscall("tee", 0, writer, _PEEK_BYTES, _SPLICE_F_NONBLOCK))
