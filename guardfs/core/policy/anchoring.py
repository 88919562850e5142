"""Turns the globs of policy files into absolute ones, and follows the symlinks that they cross."""

import os
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cache
from glob import iglob
from itertools import count, islice

from guardfs.base.errors import PolicyError
from guardfs.base.language import tr
from guardfs.base.paths import child, is_within_any
from guardfs.core.policy.globs import ANY_DEPTH, Glob, is_literal, parse_glob
from guardfs.core.policy.rules import Document, Generator, Layer, Rule, Table
from guardfs.schema.tool_templates import fixed_words

XDG_DEFAULTS = {
    "XDG_CONFIG_HOME": ".config",
    "XDG_DATA_HOME": ".local/share",
    "XDG_STATE_HOME": ".local/state",
    "XDG_CACHE_HOME": ".cache",
}
_ALWAYS_KNOWN = ("PATH", "GIT_DIR", "GIT_FOLDERS", "GIT_HOOKS", "GIT_INCLUDES")
_LISTS = ("GOPATH", "KUBECONFIG")
_ANY_TOOL = "\0"  # a rule with generators admits every declared tool too
_LINKS_SEARCHED = 300  # entries per protected folder
Resolve = Callable[[str], str]


class Anchors:
    """What the start of a glob can stand for: `~`, `$NAME`, `/`, or else each workspace."""

    def __init__(self, home: str, workspaces: Sequence[str]) -> None:
        self.home = home
        self.workspaces = workspaces
        self.resolve = Resolver().resolve
        self._named: dict[str, Sequence[str]] = {}

    def define(self, named: dict[str, Sequence[str]]) -> None:
        """Names that stand for something other than a variable of the environment."""
        self._named |= named

    def globs(self, text: str, document: Document, optional: bool = False) -> list[Glob]:
        head, _, rest = text.partition("/")
        if head.startswith("${") and head.endswith("}"):
            head = f"${head[2:-1]}"
        if head == "~":
            return [parse_glob(self.home, rest)]
        if head.startswith("$"):
            bases = self._variable(head[1:])
            if not (bases or optional or document.shipped) and head[1:] not in _ALWAYS_KNOWN:
                raise PolicyError(
                    tr(
                        "{source}: {head} is not set to an absolute path. Set it, or spell the path out.",
                        source=document.source,
                        head=head,
                    )
                )
            return [parse_glob(base, rest) for base in bases]
        workspaces = [document.workspace] if document.workspace else self.workspaces
        if head:
            return [parse_glob(base, text) for base in workspaces]
        # As in a .gitignore, `/refs` can mean the top of the workspace.
        first = rest.partition("/")[0]
        is_absolute = document.shipped or optional or first == ANY_DEPTH
        is_absolute = is_absolute or (document.workspace is None and any(iglob(f"/{first}", include_hidden=True)))
        return [parse_glob(base, rest) for base in ("/", *(() if is_absolute else workspaces))]

    def paths(self, text: str, document: Document) -> list[str]:
        """One that starts with an unset variable is left out, as `$SSH_AUTH_SOCK` is where no agent runs."""
        return [
            str(Glob(glob.folder, glob.pattern[:-1] if glob.pattern[-1] == ANY_DEPTH else glob.pattern))
            for glob in self.globs(text, document, optional=True)
        ]

    def setting(self, documents: Sequence[Document], section: str, key: str) -> list[str]:
        """The absolute paths in a list setting, over all files."""
        return [
            path
            for document in documents
            for text in document.content.get(section, {}).get(key, ())
            for path in self.paths(text, document)
        ]

    def _variable(self, name: str) -> Sequence[str]:
        if name not in self._named:
            value = os.environ.get(name, "")
            values = value.split(":") if name in _LISTS else [value]
            values += [os.path.join(self.home, XDG_DEFAULTS[name])] if name in XDG_DEFAULTS else []
            # /dev/null is how a tool is told to use no file.
            usable = (os.path.normpath(each) for each in values if os.path.isabs(each) and each != os.devnull)
            self._named[name] = list(dict.fromkeys(usable))
        return self._named[name]


def anchored_rules(
    documents: Sequence[Document], anchors: Anchors, roots: Sequence[str]
) -> Iterator[tuple[Glob, Rule]]:
    """`roots` are the folders in which a built-in name such as `.envrc` is checked for being a symlink."""
    resolve, links_at = anchors.resolve, cache(_link_names)
    order = count()
    for index, document in enumerate(documents):
        layer, generators = document.layer, _generators(documents, document, anchors)
        version = index if layer is Layer.PROJECT else 0
        for table in document.content.get("path", ()):
            names = [*table["generators"], _ANY_TOOL] if table.get("generators") else []
            named = tuple(each for name in names for each in generators.get(name, ()))
            verdicts = {table.get("read", "allow"), table.get("write", "allow")}
            protects, position = verdicts != {"allow"} and layer is not Layer.ALLOWANCE, next(order)
            for text in table["glob"]:
                for glob in anchors.globs(text, document):
                    floating = document.shipped and text.startswith(("/**/", "$PATH", "$GIT_"))
                    rule = Rule(layer, position, document.source, text, table, named, floating, version)
                    yield glob, rule
                    if protects:
                        for target in _link_targets(glob, table, roots, resolve, links_at):
                            if target.folder != os.devnull:  # such a link switches a file off, as for a masked unit
                                yield target, rule
                    elif glob.folder != "/" and not is_within_any(glob.folder, anchors.workspaces):
                        yield from _real_allowance(glob, rule, resolve)


def _generators(documents: Sequence[Document], user: Document, anchors: Anchors) -> dict[str, list[Generator]]:
    """A project's rules see the generators of its trusted file. Other rules see those of their own file."""
    declaring = [user] if user.workspace is None else [each for each in documents if each.workspace == user.workspace]
    folders = [user.workspace] if user.workspace else anchors.workspaces
    found: dict[str, list[Generator]] = {}
    for document in declaring:
        if not document.trusted:
            continue
        for table in document.content.get("generator", ()):
            found.setdefault(table["name"], []).extend(Generator(tuple(table["argv"]), each) for each in folders)
        for table in document.content.get("tool", ()):
            found.setdefault(_ANY_TOOL, []).extend(Generator(fixed_words(table), each) for each in folders)
    return found


class Resolver:
    """`realpath` that looks at each shared parent only once, and never beneath one that does not exist."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[str, bool]] = {"": ("", True)}

    def resolve(self, path: str) -> str:
        return (self._known.get(path) or self._look(path.rstrip("/")))[0] or "/"

    def _look(self, path: str) -> tuple[str, bool]:
        if path not in self._known:
            parent, _, name = path.rpartition("/")
            real_parent, exists = self._look(parent)
            real = f"{real_parent}/{name}"
            # `access` answers without raising, which is several times cheaper for the many names that are absent.
            exists = exists and os.access(real, os.F_OK, follow_symlinks=False)
            self._known[path] = os.path.realpath(real).rstrip("/") if exists and os.path.islink(real) else real, exists
        return self._known[path]


def _real_allowance(glob: Glob, rule: Rule, resolve: Resolve) -> Iterator[tuple[Glob, Rule]]:
    # The allowed name itself is not followed: the agent could have made it a link to anywhere.
    parent, name = os.path.split(glob.folder)
    real = child(resolve(parent), name) if glob.pattern == (ANY_DEPTH,) and name else resolve(glob.folder)
    if real != glob.folder:
        yield Glob(real, glob.pattern), rule


def _link_targets(
    glob: Glob, table: Table, roots: Sequence[str], resolve: Resolve, links_at: Callable[[str], list[str]]
) -> list[Glob]:
    """A protected name that is a symlink also protects what it points to."""
    spots, targets = [glob], []
    if glob.pattern[0] == ANY_DEPTH and len(glob.pattern) > 1:
        below = "/".join(glob.pattern[1:]).removesuffix(f"/{ANY_DEPTH}" if is_literal(glob.pattern[-2]) else "")
        spots += [parse_glob(root, below) for root in ([glob.folder] if glob.folder != "/" else roots)]
    for folder, pattern in spots:
        real = resolve(folder)
        if real != folder:
            targets.append(Glob(real, pattern))
        if table.get("follow_links") and (pattern[0] != ANY_DEPTH or len(pattern) == 1):
            targets += [Glob(target, (ANY_DEPTH,)) for target in _targets_in(real, pattern)]
        elif pattern[0] != ANY_DEPTH and not table.get("installable"):  # a link on PATH may be to a project's own tool
            links = [name for name in links_at(real) if fnmatchcase(name, pattern[0])]
            targets += [Glob(resolve(child(real, name)), pattern[1:] or (ANY_DEPTH,)) for name in links]
    return targets


def _link_names(folder: str) -> list[str]:
    try:
        with os.scandir(folder) as listing:
            return [entry.name for entry in listing if entry.is_symlink()]
    except OSError:
        return []


def _targets_in(folder: str, pattern: tuple[str, ...]) -> Iterator[str]:
    if pattern[1:] in ((), (ANY_DEPTH,)) and os.access(folder, os.X_OK):
        for link in islice(_links_in(folder, depth=2 if pattern[-1] == ANY_DEPTH else 1), _LINKS_SEARCHED):
            if fnmatchcase(link[len(folder) + 1 :].partition("/")[0], pattern[0]):
                yield os.path.realpath(link)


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
