"""The diff that a question about a file shows."""

from itertools import islice

from guardfs.base.files import read_regular_file
from guardfs.base.language import tr
from guardfs.base.masking import mask_versions
from guardfs.base.text import printable, shortened

MAX_COMPARED_BYTES = 2 << 20  # the guard waits for the diff
MAX_DIFF_LINES = 200


def diff_between(old_path: str, new_path: str) -> str:
    """A unified diff of bounded size, or nothing for content that is binary, huge or unreadable."""
    from guardfs.base.diffs import hunks

    old, new = _content(old_path), _content(new_path)
    if old is None or new is None:
        return ""
    before, after = map(_lines, mask_versions(old_path, old, new))
    if not (changes := list(islice(hunks(before, after), MAX_DIFF_LINES))):
        return ""
    return cut_short([f"--- {printable(old_path)}", f"+++ {printable(old_path)}", *changes])


def cut_short(lines: list[str]) -> str:
    """A diff's lines as text of bounded size."""
    if len(lines) > MAX_DIFF_LINES:
        lines[MAX_DIFF_LINES:] = [tr("… the change goes on beyond this")]
    return "\n".join(shortened(line, 1000) for line in lines)


def _content(path: str) -> bytes | None:
    try:
        raw = read_regular_file(path, MAX_COMPARED_BYTES)
    except FileNotFoundError:
        return b""
    except OSError:
        return None
    return None if len(raw) > MAX_COMPARED_BYTES or b"\0" in raw else raw


def _lines(content: bytes) -> list[str]:
    return [line.decode(errors="surrogateescape") for line in content.splitlines()]
