"""Tests on absolute, normalised path strings. They never touch the disk."""

from collections.abc import Iterable, Iterator


def is_within(path: str, folder: str) -> bool:
    """True for the folder itself and all beneath it, and never for a sibling such as `folder-old`."""
    return path == folder or path.startswith(folder + "/") or folder == "/"


def is_within_any(path: str, folders: Iterable[str]) -> bool:
    for folder in folders:  # noqa: SIM110 (each write comes here several times, and `any` takes thrice as long)
        if path == folder or path.startswith(folder + "/") or folder == "/":
            return True
    return False


def segments(path: str) -> list[str]:
    return [segment for segment in path.split("/") if segment]


def child(folder: str, name: str) -> str:
    return f"/{name}" if folder == "/" else f"{folder}/{name}"


def lineage(path: str) -> Iterator[str]:
    """A path, then the folders above it."""
    while path != "/":
        yield path
        path = path.rpartition("/")[0] or "/"
    yield path


def outermost(folders: Iterable[str]) -> list[str]:
    """Drop each folder that lies within another."""
    kept: list[str] = []
    for folder in sorted(set(folders), key=segments):
        if not kept or not is_within(folder, kept[-1]):
            kept.append(folder)
    return kept
