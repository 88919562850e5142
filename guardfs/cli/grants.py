"""`guardfs grants`, `grant` and `revoke`."""

import argparse
import json
import os

from guardfs.base import client
from guardfs.base.errors import ProtocolError, UsageError
from guardfs.base.language import tr
from guardfs.base.terms import KIND_PREFIX, PROJECT_INSTALL, REBUILDABLE_REMOVAL
from guardfs.base.text import printable
from guardfs.cli.parsing import Subcommands, require_outside_sandbox
from guardfs.core.approval.saved_grants import SavedGrants, all_saved, revoke_saved
from guardfs.hints.labels import wider_label


def register(commands: Subcommands) -> None:
    parser = commands.add("grants", grants, tr("list the approvals that still stand"))
    parser.add_argument("--json", action="store_true", help=tr("print JSON"))
    parser = commands.add("grant", grant, tr("always allow a kind of command in this workspace"))
    parser.add_argument("kind", choices=(PROJECT_INSTALL, REBUILDABLE_REMOVAL), help=tr("the kind of command"))
    parser.add_argument(
        "-w", "--workspace", default=".", metavar="DIR", help=tr("the workspace (default: this folder)")
    )
    parser = commands.add("revoke", revoke, tr("take back an approval"))
    parser.add_argument("id", metavar="ID", help=tr("the grant, as `guardfs grants` names it"))


def grants(options: argparse.Namespace) -> None:
    require_outside_sandbox()
    replies = client.request_all({"type": "grants"}, client.say_silence)
    listed = [*all_saved(), *(each for reply in replies for each in reply["grants"])]
    if options.json:
        print(json.dumps(listed))
        return
    for each in listed:
        where = f"  ({each['workspace']})" if "workspace" in each else ""
        subject = wider_label(each["label"]) + ("/**" if each["folder"] else "")
        print(printable(f"{each['id']:<15} {each['scope']:<8} {each['kind']:<8} {subject}{where}"))
    if not listed:
        print(tr("No grant stands."))


def grant(options: argparse.Namespace) -> None:
    require_outside_sandbox()
    workspace, name = os.path.realpath(os.path.expanduser(options.workspace)), KIND_PREFIX + options.kind
    if not os.path.isdir(workspace):
        raise UsageError(tr("{folder} is not a folder. Create it, or name another.", folder=workspace))
    if not (saved := SavedGrants(workspace)).named("command", name):
        saved.add("command", name, False, name)
    print(tr("Allowed in {folder}: {kind}.", folder=printable(workspace), kind=wider_label(name)))


def revoke(options: argparse.Namespace) -> None:
    require_outside_sandbox()
    session = client.session_of(options.id)
    if session in client.sessions():
        client.request(client.control_socket(session), {"type": "revoke", "id": options.id})
    elif not revoke_saved(options.id):
        raise ProtocolError(tr("There is no grant {id}. `guardfs grants` lists them.", id=options.id))
