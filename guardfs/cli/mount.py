"""`guardfs mount`."""

import argparse

from guardfs.base.errors import UsageError
from guardfs.base.language import tr
from guardfs.base.terms import PromptMode
from guardfs.cli.options import add_policy_options, add_prompt_options
from guardfs.cli.parsing import Subcommands, require_outside_sandbox
from guardfs.runtime.mount.config import MountOptions, standing_mount


def register(commands: Subcommands) -> None:
    parser = commands.add("mount", mount, tr("guard a folder for a sandbox that guardfs does not start"))
    parser.usage = "guardfs mount SOURCE MOUNTPOINT [OPTION]...\n       guardfs mount --name NAME"
    parser.add_argument("source", metavar="SOURCE", help=tr("the folder to guard")).required = False
    empty_folder = tr("an empty folder, for the sandbox to bind in place of SOURCE")
    parser.add_argument("mountpoint", metavar="MOUNTPOINT", help=empty_folder).required = False
    add_policy_options(parser, tr("a folder under SOURCE to write freely (default: none)"))
    add_prompt_options(parser)
    parser.add_argument("--allow-other", action="store_true", help=tr("let other users in, such as a container's root"))
    parser.add_argument("--ask-socket", metavar="PATH", help=tr("also make a socket there, for an agent's hooks"))
    parser.add_argument("--name", metavar="NAME", help=tr("serve the [[mount]] of that name in your policy file"))
    parser.set_defaults(usage_error=parser.error)


def mount(options: argparse.Namespace) -> int:
    if options.name is None and options.mountpoint is None:
        options.usage_error(tr("Name the folder to guard and an empty one, as in: guardfs mount ~ /tmp/guarded"))
    require_outside_sandbox()
    wanted = MountOptions(
        options.source or "",
        options.mountpoint or "",
        tuple(options.workspace),
        options.policy,
        PromptMode(options.prompt),
        options.timeout,
        options.allow_other,
        options.ask_socket,
    )
    if options.name is not None:
        if wanted != MountOptions("", ""):
            raise UsageError(tr("--name takes all its settings from the [[mount]] table. Put them there."))
        wanted = standing_mount(options.name)

    from guardfs.runtime.mount.prepare import prepare_mount
    from guardfs.runtime.mount.supervisor import MountGuard

    with prepare_mount(wanted) as prepared:
        return MountGuard(prepared).run()
