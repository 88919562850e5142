"""`guardfs share`, `status`, `on`, `off` and `lang`, which act on the running guards."""

import argparse
import json
import os
import shlex
from functools import partial

from guardfs.base import client, settings
from guardfs.base.errors import UsageError
from guardfs.base.language import LANGUAGES, language, tr
from guardfs.base.paths import is_within_any
from guardfs.base.text import printable, shortened
from guardfs.base.wire import Message
from guardfs.cli.parsing import Subcommands, require_outside_sandbox


def register(commands: Subcommands) -> None:
    parser = commands.add("share", share, tr("show a file to a running guard, read-only"))
    parser.add_argument("path", metavar="PATH", help=tr("the file, such as a screenshot in /tmp"))
    parser.add_argument("--session", metavar="ID", help=tr("the guard, where several run"))

    parser = commands.add("status", status, tr("show whether guardfs is on, and the running guards"))
    parser.add_argument("--json", action="store_true", help=tr("print JSON"))
    for name, summary in (("on", tr("switch guarding on")), ("off", tr("let writes pass with no question"))):
        parser = commands.add(name, partial(switch, name == "on"), summary)
        parser.add_argument("--session", metavar="ID", help=tr("only this guard, and do not remember it"))
    parser = commands.add("lang", lang, tr("choose the language"))
    parser.add_argument("language", nargs="?", choices=LANGUAGES, help=tr("zh for Chinese, en for English"))


def share(options: argparse.Namespace) -> None:
    require_outside_sandbox()
    path = os.path.abspath(os.path.expanduser(options.path))
    guards = [each for each in client.request_all({"type": "status"}, client.say_silence) if each["kind"] == "run"]
    guards = [each for each in guards if options.session in (None, each["session"])]
    guards = [each for each in guards if is_within_any(os.getcwd(), each["workspaces"])] or guards
    if not guards:
        raise UsageError(tr("No such guard is running. `guardfs status` lists them."))
    if guards[1:]:
        sessions = ", ".join(each["session"] for each in guards)
        raise UsageError(tr("Several guards are running. Name one with --session: {sessions}.", sessions=sessions))
    reply = client.request(client.control_socket(guards[0]["session"]), {"type": "share", "path": path}, timeout=None)
    print(tr("The agent can read it as {path}", path=printable(reply["path"])))


def status(options: argparse.Namespace) -> None:
    inside = client.ask_socket()
    silent: dict[str, str] = {}
    message = {"type": "status"}
    guards = [client.request(inside, message)] if inside else client.request_all(message, silent.__setitem__)
    enabled = guards[0]["enabled"] if inside else settings.guard_enabled()
    if options.json:
        listed = [{key: value for key, value in guard.items() if key not in ("v", "ok")} for guard in guards]
        state = {"enabled": enabled, "language": language(), "inside": bool(inside)}
        print(json.dumps(state | {"guards": listed, "suspended": list(silent)}))
        return
    print(_state_line(enabled))
    print("\n".join([*map(_guard_line, guards), *silent.values()]) or tr("No guard is running."))


def _state_line(enabled: bool) -> str:
    return tr("guardfs is on.") if enabled else tr("guardfs is off: writes pass with no question.")


def _guard_line(guard: Message) -> str:
    state = tr("on") if guard["enabled"] else tr("off")
    waiting = tr("{count} waiting", count=guard["pending"])
    command = shortened(shlex.join(guard["command"]), 100)
    line = printable(f"{guard['session']}  {state}  {waiting}  {', '.join(guard['workspaces'])}  $ {command}")
    return f"{line}\n  {tr('Its /tmp is {folder}', folder=printable(guard['tmp']))}" if "tmp" in guard else line


def switch(enabled: bool, options: argparse.Namespace) -> None:
    message = {"type": "switch", "enabled": enabled}
    if inside := client.ask_socket():
        replies = [client.request(inside, message, timeout=None)]
    elif options.session is None:
        settings.save_switch(enabled)
        replies = client.request_all(message, partial(_say_silence, enabled))
    elif options.session in client.sessions():
        replies = [client.request(client.control_socket(options.session), message)]
    else:
        raise UsageError(tr("No guard {id} is running. `guardfs status` lists them.", id=options.session))
    print(_state_line(enabled))
    for reply in (reply for reply in replies if reply["enabled"] != enabled):
        print(tr("The guard {id} stays as it is: a variable in its environment decides.", id=reply["session"]))
    if not inside and settings.forced_state() not in (None, enabled):
        print(tr("In this shell, GUARDFS or PI_WORKSPACE_GUARD outranks that."))


def _say_silence(enabled: bool, session: str, cause: str) -> None:
    if enabled:
        print(tr("The guard {id} is suspended. It will be on when it resumes.", id=session))
    else:
        print(tr("The guard {id} is suspended, and stays as it is.", id=session))


def lang(options: argparse.Namespace) -> None:
    if options.language is not None:
        require_outside_sandbox()
        settings.save("language", options.language)
        language.cache_clear()
        client.request_all({"type": "language"})
    print(tr("guardfs speaks English."))
    if options.language not in (None, language()):
        print(tr("In this shell, GUARDFS_LANG or PI_LANG outranks that."))
