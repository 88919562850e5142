"""A file operation in a person's words."""

from guardfs.base.diffs import hunks
from guardfs.base.files import read_regular_file
from guardfs.base.language import tr
from guardfs.base.terms import Operation
from guardfs.base.text import printable, shortened
from guardfs.core.approval.changes import Change
from guardfs.core.approval.requests import Effect

MAX_COMPARED_BYTES = 256 << 10
MAX_COMPARED_LINES = 500
MAX_DIFF_LINES = 200


def sentence(change: Change, program: str, effect: Effect, about: str | None, link_text: str | None) -> str:
    values = {"program": printable(program), "path": printable(change.path), "target": printable(change.target or "")}
    if link_text is not None:
        values |= {"path": printable(about or change.path), "target": printable(link_text)}
        return tr("{program} wants to make {path} a symbolic link to {target}.", **values)
    if about == change.path:
        return tr("{program} wants to replace {path}.", **values)
    if about is not None and change.target is not None:
        return tr("{program} wants to link {path} as {target}.", **values | {"target": printable(about)})
    if about is not None:
        return tr("{program} wants to save {about}, starting with {path}.", about=printable(about), **values)
    match change.operation:
        case Operation.READ:
            return tr("{program} wants to read {path}.", **values)
        case Operation.CREATE if change.folder:
            return tr("{program} wants to create the folder {path}.", **values)
        case Operation.CREATE:
            return tr("{program} wants to create {path}.", **values)
        case Operation.DELETE:
            return tr("{program} wants to delete {path}.", **values)
        case Operation.RENAME:
            return tr("{program} wants to rename {path} to {target}.", **values)
        case Operation.LINK:
            return tr("{program} wants to link {path} as {target}.", **values)
        case Operation.METADATA:
            return tr("{program} wants to change the mode, owner, times or attributes of {path}.", **values)
        case Operation.WRITE if effect is Effect.APPEND:
            return tr("{program} wants to append to {path}.", **values)
    return tr("{program} wants to write to {path}.", **values)


def diff_between(old_path: str, new_path: str) -> str:
    """A unified diff of bounded size, or nothing for content that is binary, huge or unreadable."""
    old, new = _lines(old_path), _lines(new_path)
    if old is None or new is None or not (changes := list(hunks(old, new, limit=MAX_COMPARED_LINES))):
        return ""
    lines = [f"--- {printable(old_path)}", f"+++ {printable(old_path)}", *changes]
    if len(lines) > MAX_DIFF_LINES:
        lines[MAX_DIFF_LINES:] = [tr("… the change goes on beyond this")]
    return "\n".join(shortened(line, 1000) for line in lines)


def _lines(path: str) -> list[str] | None:
    try:
        raw = read_regular_file(path, MAX_COMPARED_BYTES)
    except FileNotFoundError:
        return []
    except OSError:
        return None
    if len(raw) > MAX_COMPARED_BYTES or b"\0" in raw:
        return None
    return [line.decode(errors="surrogateescape") for line in raw.splitlines()]
