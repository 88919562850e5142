"""Remembers a workspace's `.guardfs.toml`, which the agent can edit.

Every form of the file that was seen since the last `guardfs trust` stays in force, and the strictest wins.
So an edit can tighten the rules at once, but never loosen them.
"""

import os
from collections.abc import Iterable

from guardfs.base import places
from guardfs.base.errors import PolicyError, StorageError
from guardfs.base.language import tr
from guardfs.base.storage import editing_store, read_store
from guardfs.core.policy.rules import Document, Layer, Table
from guardfs.schema.reader import read_document

PROJECT_FILE = ".guardfs.toml"
VERSION = 1
MAX_REMEMBERED = 100


def _store_path() -> str:
    return os.path.join(places.state_dir(), "trust.json")


def current_content(workspace: str) -> Table:
    path = os.path.join(workspace, PROJECT_FILE)
    return read_document(path, project=True) if os.path.lexists(path) else {}


def remembered(workspace: str) -> Table:
    """`trusted` is the content last trusted, and `seen` lists what the file has held since."""
    inside_sandbox = places.ASK_SOCKET_VARIABLE in os.environ
    projects = {} if inside_sandbox else _projects(read_store(_store_path(), VERSION))
    return dict(projects.get(workspace, {"trusted": {}, "seen": []}))


def _projects(store: Table) -> Table:
    projects: Table = store.setdefault("projects", {})
    if not isinstance(projects, dict) or not all(map(_is_memory, projects.values())):
        raise StorageError(
            tr(
                "{store_path} holds a damaged project. Repair it, or move it away to start afresh.",
                store_path=_store_path(),
            )
        )
    return projects


def _is_memory(memory: object) -> bool:
    if not isinstance(memory, dict) or not isinstance(memory.get("seen"), list):
        return False
    return all(isinstance(content, dict) for content in (memory.get("trusted"), *memory["seen"]))


def project_documents(workspace: str) -> tuple[list[Document], list[str]]:
    """The project's rules in force, and what its user should be told about them."""
    source = os.path.join(workspace, PROJECT_FILE)
    current, memory = current_content(workspace), remembered(workspace)
    trusted, seen = memory["trusted"], memory["seen"]
    if current and current != trusted and current not in seen:
        seen = [*seen, current]
        if len(seen) > MAX_REMEMBERED:  # a version that was not remembered could be taken back by an edit
            raise PolicyError(
                tr(
                    "{file} has changed over {count} times since it was trusted. Read it, then run `guardfs trust`.",
                    file=source,
                    count=MAX_REMEMBERED,
                )
            )
        if places.ASK_SOCKET_VARIABLE not in os.environ:
            with editing_store(_store_path(), VERSION) as store:
                _projects(store).setdefault(workspace, {"trusted": {}, "seen": []})["seen"].append(current)
    documents = [
        Document(Layer.PROJECT, source, content, workspace=workspace, trusted=content is trusted)
        for content in (trusted, *seen)
        if content
    ]
    notices = []
    if any(_drops_something(document.content, current) for document in documents):
        notices.append(tr("{file} lost or changed rules. They hold until you run `guardfs trust`.", file=source))
    elif any(current.get(key, []) != trusted.get(key, []) for key in ("generator", "tool")):
        notices.append(tr("The generators and tools in {file} count only after `guardfs trust`.", file=source))
    return documents, notices


def _drops_something(earlier: Table, current: Table) -> bool:
    """A later `allow` takes back an earlier rule of the same file, as removing that would."""
    return (
        any(table not in current.get(key, ()) for key in ("path", "command", "host") for table in earlier.get(key, ()))
        or earlier.get("network") not in (None, current.get("network"))
        or any("allow" in table.values() and table not in earlier.get("path", ()) for table in current.get("path", ()))
    )


def trust(workspace: str, content: Table) -> None:
    """Make `content` the project's only rules."""
    with editing_store(_store_path(), VERSION) as store:
        _projects(store)[workspace] = {"trusted": content, "seen": []}


def declared_tools(documents: Iterable[Document], workspace: str) -> dict[str, Table]:
    """The tools of trusted files by name, each with its `folder`. A project cannot replace a tool of the user's."""
    return {
        table["name"]: table | {"folder": document.workspace or workspace}
        for document in sorted(documents, key=lambda document: document.layer is not Layer.PROJECT)
        if document.trusted
        for table in document.content.get("tool", ())
    }
