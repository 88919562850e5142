"""Reaches the model that the user's `[model]` table names: an HTTP endpoint, or a command."""

import json
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import trio

from guardfs import __version__
from guardfs.base.errors import GuardfsError
from guardfs.base.language import tr
from guardfs.base.paths import is_within_any
from guardfs.base.programs import find_program, trusted_path

DEFAULT_SECONDS = 20.0
MAX_REPLY_BYTES = 1 << 18
_MAX_TOKENS = 512
_ANTHROPIC_VERSION = "2023-06-01"


class ModelError(GuardfsError):
    """The model gave no usable reply."""


async def consult(settings: Mapping[str, Any], writable: Sequence[str], instructions: str, subject: str) -> str:
    """`writable` are the places where the agent could have put a program."""
    seconds = settings.get("timeout", DEFAULT_SECONDS)
    key = os.environ.get(settings.get("key_env", ""), "").strip()
    if "key_env" in settings and not (key and key.isascii() and key.isprintable()):
        raise ModelError(tr("the variable that key_env names holds no key"))
    subject = subject.replace(key, "***") if key else subject
    with trio.move_on_after(seconds):
        if "command" in settings:
            return await _run(settings["command"], writable, f"{instructions}\n\n{subject}\n")
        return await trio.to_thread.run_sync(
            _post, settings, key, instructions, subject, seconds, abandon_on_cancel=True
        )
    raise ModelError(tr("no reply within {seconds} seconds", seconds=f"{seconds:g}"))


def _post(settings: Mapping[str, Any], key: str, instructions: str, subject: str, seconds: float) -> str:
    import http.client
    import urllib.request

    anthropic = settings.get("api") == "anthropic"
    url, asked = settings["url"].rstrip("/"), {"role": "user", "content": subject}
    body: dict[str, object]
    if anthropic:
        url = url.removesuffix("/messages").removesuffix("/v1") + "/v1/messages"
        body = {"system": instructions, "messages": [asked], "max_tokens": _MAX_TOKENS}
    else:
        url = url.removesuffix("/chat/completions") + "/chat/completions"
        body = {"messages": [{"role": "system", "content": instructions}, asked]}
    headers = {"Content-Type": "application/json", "User-Agent": f"guardfs/{__version__}"}
    headers |= {"anthropic-version": _ANTHROPIC_VERSION} if anthropic else {}
    try:
        request = urllib.request.Request(url, json.dumps({"model": settings["name"], **body}).encode(), headers)
        if key:  # a redirect must not carry it to another host
            request.add_unredirected_header(*(("x-api-key", key) if anthropic else ("Authorization", f"Bearer {key}")))
        with urllib.request.urlopen(request, timeout=seconds) as response:
            reply = json.loads(response.read(MAX_REPLY_BYTES))
        if anthropic:
            return "".join(block["text"] for block in reply["content"] if block["type"] == "text")
        return "".join(reply["choices"][0]["message"]["content"])
    except (OSError, http.client.HTTPException) as error:
        raise ModelError(str(error)) from error
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise ModelError(tr("its reply is not in the form that `api` names")) from error


async def _run(command: Sequence[str], writable: Sequence[str], text: str) -> str:
    argv = await trio.to_thread.run_sync(_trusted_argv, command, writable)
    try:
        process = await trio.lowlevel.open_process(
            argv,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env=os.environ | {"PATH": os.pathsep.join(trusted_path(writable))},
            start_new_session=True,
        )
    except OSError as error:
        raise ModelError(tr("cannot start {program}: {cause}", program=argv[0], cause=error.strerror)) from error
    assert process.stdio is not None
    reply = bytearray()
    try:
        with suppress(trio.BrokenResourceError):
            await process.stdio.send_all(text.encode())
        await process.stdio.send_eof()
        async for chunk in process.stdio:
            reply += chunk
            if len(reply) > MAX_REPLY_BYTES:
                raise ModelError(tr("its reply is over {limit} bytes", limit=MAX_REPLY_BYTES))
        if status := await process.wait():
            raise ModelError(tr("{program} ended with {status}", program=argv[0], status=status))
        return reply.decode(errors="replace")
    finally:
        with suppress(ProcessLookupError), trio.CancelScope(shield=True):
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
        await trio.aclose_forcefully(process.stdio)


def _trusted_argv(command: Sequence[str], writable: Sequence[str]) -> list[str]:
    """The command runs outside the sandbox, so neither it nor a script that it names may be the agent's to write."""
    argv = [os.path.expanduser(word) for word in command]
    if "/" not in argv[0]:
        argv[0] = find_program(argv[0], writable)
    for word in argv:
        path = os.path.join("/", word)
        if is_within_any(os.path.normpath(path), writable) or is_within_any(os.path.realpath(path), writable):
            raise ModelError(tr("the agent can write {path}. Move it out of the workspace", path=word))
    return argv
