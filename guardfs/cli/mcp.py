"""`guardfs mcp`."""

import argparse
import os
import signal
from contextlib import closing
from functools import cache

from guardfs.base import client, places
from guardfs.base.errors import sole_error
from guardfs.base.language import tr
from guardfs.base.terms import Outcome
from guardfs.base.wire import Message
from guardfs.cli.parsing import Subcommands
from guardfs.core.sandbox.streams import ASK_SOCKET_INSIDE
from guardfs.log.search import Filter
from guardfs.log.store import Log

_SEARCHED_ROWS = 200


def register(commands: Subcommands) -> None:
    parser = commands.add("mcp", mcp, tr("serve guardfs's and the project's tools to an agent, over MCP on stdio"))
    parser.add_argument("-w", "--workspace", default=".", metavar="DIR", help=tr("the project (default: this folder)"))
    parser.add_argument("--policy", metavar="FILE", help=tr("a policy file that outranks your own"))


def mcp(options: argparse.Namespace) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # pydantic's core panics at a KeyboardInterrupt while it loads
    import anyio

    from guardfs.frontends.mcp.backends import Inside, Outside
    from guardfs.frontends.mcp.server import serve
    from guardfs.schema.reader import read_document

    ask_socket = _enclosing_ask_socket()
    workspace = os.path.realpath(os.path.expanduser(options.workspace))
    policy_file = None if options.policy is None else os.path.abspath(os.path.expanduser(options.policy))
    if policy_file is not None:
        read_document(policy_file)  # a mistake in it stops the start
    inside = Inside(workspace, policy_file, ask_socket) if ask_socket else None
    with sole_error():
        anyio.run(serve, inside or Outside(workspace, policy_file, _logged_refusals), backend="trio")


def _enclosing_ask_socket() -> str | None:
    """Looks for the socket at its usual path too, since many MCP clients pass few variables on to a server."""
    if not client.ask_socket() and os.path.exists(ASK_SOCKET_INSIDE):
        os.environ[places.ASK_SOCKET_VARIABLE] = ASK_SOCKET_INSIDE
    return client.ask_socket()


def _logged_refusals(workspace: str) -> list[Message]:
    """The log's refusals, newest first. Runs in other workspaces are left out, so that an agent cannot read them."""
    with closing(Log()) as log:

        @cache
        def ran_here(session: str) -> bool:
            first = next(log.rows(Filter(session, kind="session")), None)
            return first is not None and workspace in first.details.get("workspaces", ())

        outcomes = (Outcome.DENY, Outcome.TIMEOUT)
        rows = [row for each in outcomes for row in log.last_rows(Filter(decision=each.value), _SEARCHED_ROWS)]
        found = [row.to_json() for row in sorted(rows, key=lambda row: -row.id) if ran_here(row.session)]
    # The ask socket's names, so that an agent reads the same inside a guard and outside.
    return [{"raw_command" if key == "command" else key: value for key, value in row.items()} for row in found]
