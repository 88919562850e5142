"""`guardfs hook AGENT`. It runs before each of an agent's tool calls, so a safe call imports next to nothing."""

import os
import signal
import sys
import time
from typing import TYPE_CHECKING

from guardfs.base import places
from guardfs.base.errors import GuardfsError, UsageError
from guardfs.base.language import tr, translated
from guardfs.base.wire import Message
from guardfs.hooks import dialects
from guardfs.hooks.calls import Ruling, Stance, ToolCall

if TYPE_CHECKING:
    from guardfs.cli.parsing import Subcommands
    from guardfs.hooks.guarded import GuardedCall
    from guardfs.hooks.unguarded import UnguardedCall

_JUDGING_SECONDS = 20  # under every agent's default time-out
_GRACE_SECONDS = 2
_BLOCKED = "guardfs could not check this call, so it is blocked."


def register(commands: "Subcommands") -> None:
    from argparse import SUPPRESS

    from guardfs.base.language import tr

    summary = tr("judge an agent's tool call, given on stdin (`guardfs install` sets this up)")
    parser = commands.add("hook", lambda options: answer(options.agent, options.supplied), summary)
    parser.add_argument("agent", metavar="AGENT", choices=dialects.AGENTS, help=", ".join(dialects.AGENTS))
    parser.add_argument("--supplied", action="store_true", help=SUPPRESS)  # by `guardfs run`, not by `install`


def answer(agent: str, supplied: bool = False) -> int:
    """Most agents run the call when a hook crashes or hangs, so each failure is spoken as a denial."""
    if agent not in dialects.AGENTS:
        raise UsageError(
            tr(
                "There is no hook for {agent}. Choose from: {names}.",
                agent=repr(agent),
                names=", ".join(dialects.AGENTS),
            )
        )

    def give_up(number: int, _: object) -> None:
        signal.signal(signal.SIGALRM, lambda *_: os._exit(_speak(agent, Ruling(Stance.DENY, _BLOCKED))))
        signal.alarm(1)  # the translation may hang on the same disk
        os._exit(_speak(agent, _failure("It took too long." if number == signal.SIGALRM else "It was told to end.")))

    started = time.monotonic()
    for number in (signal.SIGALRM, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, give_up)
    signal.alarm(_JUDGING_SECONDS)
    try:
        # pi's extension keeps stdin open, to carry the answers of pi's dialog.
        read = sys.stdin.buffer.readline if agent == "pi" else sys.stdin.buffer.read
        payload = dialects.payload_of(read(dialects.MAX_INPUT_BYTES + 1))
        if supplied and payload.get("hook_event_name") in dialects.AFTER_EVENTS:
            return _tell_refusals(agent, payload["hook_event_name"])
        runs_twice = dialects.speaker(agent, payload) != agent
        agent = dialects.speaker(agent, payload)
        is_spare = runs_twice and _has_own_hook(agent)
        ruling = Ruling(Stance.PASS) if is_spare else _rule(agent, payload, started, supplied)
    except GuardfsError as error:
        ruling = _failure(str(error))
    except BaseException as error:
        ruling = _failure(repr(error))
    signal.alarm(0)
    return _speak(agent, ruling)


def _tell_refusals(agent: str, event: str) -> int:
    """The tool has run, so a failure here has nothing to block."""
    from guardfs.base import client

    try:
        text = client.request(client.ask_socket() or "", {"type": "take_refusals"})["text"]
    except GuardfsError:
        text = ""
    print(dialects.spoken_after(agent, event, text), end="", flush=True)
    return 0


def _rule(agent: str, payload: Message, started: float, supplied: bool) -> Ruling:
    event = dialects.event_of(agent, payload)
    if event.call is None:
        return Ruling(Stance.PASS)
    ask_socket = os.environ.get(places.ASK_SOCKET_VARIABLE)
    call = _judged(agent, event.call, event, ask_socket, supplied)
    ruling = call.first_look()
    if ruling.stance is not Stance.ASK or (event.agent_can_ask and not ask_socket):
        return ruling
    signal.alarm(0)
    if agent == "pi":
        from guardfs.hooks.pi_dialog import ask_in_pi

        return ask_in_pi(call, ruling, payload)

    from guardfs.hooks.agent_folders import SUPPLIED_HOOK_SECONDS, patience

    seconds = SUPPLIED_HOOK_SECONDS / 2 if supplied else patience(agent, [*event.projects, event.cwd, os.curdir])
    if seconds is not None:
        seconds = max(seconds - (time.monotonic() - started), 0.1)
        signal.alarm(int(seconds) + _GRACE_SECONDS)
    return call.ask(seconds)


def _judged(
    agent: str, call: ToolCall, event: dialects.Event, ask_socket: str | None, supplied: bool
) -> "GuardedCall | UnguardedCall":
    if ask_socket:
        from guardfs.hooks.guarded import GuardedCall

        return GuardedCall(ask_socket, call, supplied)

    from guardfs.hooks.unguarded import UnguardedCall

    return UnguardedCall(agent, call, event)


def _has_own_hook(agent: str) -> bool:
    from guardfs.hooks.agent_folders import configured_hooks

    return any(configured_hooks(agent))


def _failure(cause: str) -> Ruling:
    from guardfs.base.text import printable, shortened

    try:
        blocked, cause = translated(_BLOCKED), translated(cause)
    except Exception:  # blocking a call must not depend on loading a catalogue
        blocked = _BLOCKED
    return Ruling(Stance.DENY, f"{blocked} {printable(shortened(cause, 2000))}")


def _speak(agent: str, ruling: Ruling) -> int:
    print(dialects.spoken(agent, ruling), end="", flush=True)
    return 0
