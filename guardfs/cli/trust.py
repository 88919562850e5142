"""`guardfs trust`."""

import argparse
import json
import os

from guardfs.base.errors import UsageError
from guardfs.base.language import tr
from guardfs.base.text import printable
from guardfs.cli.parsing import Subcommands, require_outside_sandbox
from guardfs.core.policy import trust as store
from guardfs.core.policy.rules import Table


def register(commands: Subcommands) -> None:
    parser = commands.add("trust", trust, tr("accept a project's .guardfs.toml as it is now"))
    parser.add_argument(
        "-w", "--workspace", default=".", metavar="DIR", help=tr("the workspace (default: the current folder)")
    )


def trust(options: argparse.Namespace) -> None:
    require_outside_sandbox()
    workspace = os.path.realpath(options.workspace)
    file = os.path.join(workspace, store.PROJECT_FILE)
    content, memory = store.current_content(workspace), store.remembered(workspace)
    earlier = [line for each in (memory["trusted"], *memory["seen"]) for line in _table_lines(each)]
    if not os.path.lexists(file) and not earlier:
        raise UsageError(tr("There is no {file}. Change to the project's folder, or name it with -w.", file=file))
    current, trusted = _table_lines(content), _table_lines(memory["trusted"])
    lines = [f"{' ' if line in trusted else '+'} {line}" for line in current]
    lines += [f"- {line}" for line in dict.fromkeys(earlier) if line not in current]
    print("\n".join(map(printable, [tr("Trusting {file} (+ is new, - no longer holds):", file=file), *lines])))
    store.trust(workspace, content)


def _table_lines(content: Table) -> list[str]:
    def spelled(table: Table) -> str:
        return ", ".join(f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in table.items())

    kinds = ("path", "command", "host", "generator", "tool")
    network = [f"[network] {spelled(content['network'])}"] if content.get("network") else []
    return [*network, *(f"[[{kind}]] {spelled(table)}" for kind in kinds for table in content.get(kind, ()))]
