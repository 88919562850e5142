"""A file operation in a person's words."""

from itertools import islice

from guardfs.approval.changes import Change
from guardfs.base.language import tr
from guardfs.base.terms import Operation
from guardfs.base.text import printable, shortened
from guardfs.policy.documents import read_regular_file

MAX_COMPARED_BYTES = 256 << 10
MAX_COMPARED_LINES = 500  # after the common start and end are cut: difflib's cost is quadratic
MAX_DIFF_LINES = 200
_CONTEXT = 3


def sentence(change: Change, program: str, about: str | None, link_text: str | None) -> str:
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
    return tr("{program} wants to write to {path}.", **values)


def diff_between(old_path: str, new_path: str) -> str:
    """A unified diff of bounded size, or nothing for content that is binary, huge or unreadable."""
    import difflib

    old, new = _lines(old_path), _lines(new_path)
    if old is None or new is None:
        return ""
    start = max(0, _common_length(old, new) - _CONTEXT)
    end = max(0, _common_length(old[start:][::-1], new[start:][::-1]) - _CONTEXT)
    old, new = old[start : len(old) - end], new[start : len(new) - end]
    lines = [f"--- {printable(old_path)}", f"+++ {printable(old_path)}"]
    matcher = difflib.SequenceMatcher(None, old[:MAX_COMPARED_LINES], new[:MAX_COMPARED_LINES])
    for group in matcher.get_grouped_opcodes(_CONTEXT):
        (_, old_from, _, new_from, _), (_, _, old_to, _, new_to) = group[0], group[-1]
        lines.append(f"@@ -{start + old_from + 1},{old_to - old_from} +{start + new_from + 1},{new_to - new_from} @@")
        for tag, old_from, old_to, new_from, new_to in group:
            lines += [(" " if tag == "equal" else "-") + line for line in old[old_from:old_to]]
            lines += [] if tag == "equal" else ["+" + line for line in new[new_from:new_to]]
    if len(lines) > MAX_DIFF_LINES or max(len(old), len(new)) > MAX_COMPARED_LINES:
        lines = [*islice(lines, MAX_DIFF_LINES), tr("… the change goes on beyond this")]
    return "\n".join(shortened(line, 1000) for line in lines) if len(lines) > 2 else ""


def _common_length(one: list[str], other: list[str]) -> int:
    differing = (index for index, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1])
    return next(differing, min(len(one), len(other)))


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
