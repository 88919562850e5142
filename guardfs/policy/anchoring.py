"""Turns the globs of policy files into absolute ones, and follows the symlinks that they cross."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import count, islice

from guardfs.base import places
from guardfs.base.errors import PolicyError
from guardfs.base.paths import child, is_within_any
from guardfs.policy.globs import ANY_DEPTH, Glob, parse_glob
from guardfs.policy.rules import Document, Generator, Layer, Rule

XDG_DEFAULTS = {
    "XDG_CONFIG_HOME": ".config",
    "XDG_DATA_HOME": ".local/share",
    "XDG_STATE_HOME": ".local/state",
    "XDG_CACHE_HOME": ".cache",
}
_LINKS_SEARCHED = 300  # entries per protected folder
Resolve = Callable[[str], str]


class Anchors:
    """What the start of a glob can stand for: `~`, `$NAME`, `/`, or else each workspace."""

    def __init__(self, home: str, workspaces: Sequence[str], named: dict[str, Sequence[str]] | None = None) -> None:
        self.home = home
        self.workspaces = workspaces
        self._named = named or {}

    def globs(self, text: str, document: Document) -> list[Glob]:
        head, _, rest = text.partition("/")
        if head == "~":
            return [parse_glob(self.home, rest)]
        if head.startswith("$"):
            return [parse_glob(base, rest) for base in self._variable(head[1:], document)]
        if not head:
            return [parse_glob("/", rest)]
        return [parse_glob(base, text) for base in ([document.workspace] if document.workspace else self.workspaces)]

    def setting(self, documents: Sequence[Document], section: str, key: str) -> list[str]:
        """The absolute paths in a list setting, over all files."""
        return [
            str(Glob(glob.folder, glob.pattern[:-1] if glob.pattern[-1] == ANY_DEPTH else glob.pattern))
            for document in documents
            for text in document.content.get(section, {}).get(key, ())
            for glob in self.globs(text, document)
        ]

    def _variable(self, name: str, document: Document) -> Sequence[str]:
        if name in self._named:
            return self._named[name]
        if name in XDG_DEFAULTS:
            return list({os.path.join(self.home, XDG_DEFAULTS[name]), places.xdg_dir(name, XDG_DEFAULTS[name])})
        value = os.environ.get(name, "")
        if os.path.isabs(value):
            return [value]
        if document.shipped:
            return []
        raise PolicyError(f"{document.source}: ${name} is not set to an absolute path. Set it, or spell the path out.")


def anchored_rules(
    documents: Sequence[Document], anchors: Anchors, roots: Sequence[str]
) -> Iterator[tuple[Glob, Rule]]:
    """`roots` are the folders in which a built-in name such as `.envrc` is checked for being a symlink."""
    resolve = _resolver()
    order = count()
    for version, document in enumerate(documents):
        generators = _generators(documents, document, anchors)
        for table in document.content.get("path", ()):
            named = tuple(each for name in table.get("generators", ()) for each in generators.get(name, ()))
            restricting = {table.get("read", "allow"), table.get("write", "allow")} != {"allow"}
            position = next(order)
            for text in table["glob"]:
                floating = document.shipped and text.startswith(("/**/", "$PATH", "$GIT_"))
                file_version = version if document.layer is Layer.PROJECT else 0
                rule = Rule(document.layer, position, document.source, text, table, named, floating, file_version)
                for glob in anchors.globs(text, document):
                    yield glob, rule
                    if restricting and document.layer is not Layer.ALLOWANCE:
                        yield from _link_targets(glob, rule, roots, resolve)
                    elif not is_within_any(glob.folder, anchors.workspaces):
                        yield from _real_allowance(glob, rule, resolve)


def _generators(documents: Sequence[Document], user: Document, anchors: Anchors) -> dict[str, list[Generator]]:
    """A project's rules see the generators of its trusted file. Other rules see those of their own file."""
    declaring = [user] if user.workspace is None else [each for each in documents if each.workspace == user.workspace]
    folders = [user.workspace] if user.workspace else anchors.workspaces
    found: dict[str, list[Generator]] = {}
    for document in declaring:
        for table in document.content.get("generator", ()) if document.trusted else ():
            found.setdefault(table["name"], []).extend(Generator(tuple(table["argv"]), each) for each in folders)
    return found


def _resolver() -> Resolve:
    """`realpath` that looks at each shared parent only once."""

    @cache
    def resolve(path: str) -> str:
        if path == "/":
            return path
        parent, name = os.path.split(path)
        joined = child(resolve(parent), name)
        return os.path.realpath(joined) if os.path.islink(joined) else joined

    return resolve


def _real_allowance(glob: Glob, rule: Rule, resolve: Resolve) -> Iterator[tuple[Glob, Rule]]:
    # The allowed name itself is not followed: the agent could have made it a link to anywhere.
    parent, name = os.path.split(glob.folder)
    real = child(resolve(parent), name) if glob.pattern == (ANY_DEPTH,) and name else resolve(glob.folder)
    if real != glob.folder:
        yield Glob(real, glob.pattern), rule


def _link_targets(glob: Glob, rule: Rule, roots: Sequence[str], resolve: Resolve) -> Iterator[tuple[Glob, Rule]]:
    """A protected name that is a symlink also protects what it points to."""
    spots = [glob]
    if glob.pattern[0] == ANY_DEPTH and len(glob.pattern) > 1:
        below = "/".join(glob.pattern[1:])
        spots += [parse_glob(root, below) for root in ([glob.folder] if glob.folder != "/" else roots)]
    for spot in spots:
        real = resolve(spot.folder)
        if real != spot.folder:
            yield Glob(real, spot.pattern), rule
        if spot.pattern == (ANY_DEPTH,) and rule.table.get("follow_links"):
            for link in islice(_links_in(real, depth=2), _LINKS_SEARCHED):
                yield Glob(os.path.realpath(link), spot.pattern), rule


def _links_in(folder: str, depth: int) -> Iterator[str]:
    try:
        with os.scandir(folder) as listing:
            entries = list(islice(listing, _LINKS_SEARCHED))
    except OSError:
        return
    for entry in entries:
        if entry.is_symlink():
            yield entry.path
        elif depth > 1 and entry.is_dir():
            yield from _links_in(entry.path, depth - 1)
