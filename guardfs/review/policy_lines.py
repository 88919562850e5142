"""Writes the policy tables that would have spared a run's questions.

They give the person's own answers, and allow what nobody was there to answer. Protected files, secrets, dangerous
commands and what a rule asks about on purpose get none: those should still ask.

Paths are exact, and hosts have their port. A folder is named only if the run made it, and `folder/*` stands for more
than ten files. A command is named only for a project's own install, or the removal of a folder that a tool rebuilds.
There is no line for the home, a shared folder such as `~/.config`, a folder for secrets such as `~/.aws`, or a name
that no glob can spell.
"""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence

from guardfs.base.hosts import normal_host
from guardfs.base.paths import is_within, outermost
from guardfs.base.terms import KIND_PREFIX, PROJECT_INSTALL, REBUILDABLE_REMOVAL, Outcome, RiskType
from guardfs.core.policy.globs import is_literal
from guardfs.core.policy.loading import load_policy
from guardfs.core.policy.rules import Layer
from guardfs.core.policy.verdicts import applies_anywhere, matching, restricts
from guardfs.core.secrets.token_paths import TokenPaths
from guardfs.log.advice import folder_meant, is_shared
from guardfs.log.store import Row
from guardfs.review.decisions import NOBODY, destination, is_request, written_paths

_MANY_FILES = 10  # in one folder. Above that, `*` stands for them
_MAX_NAMES = 500  # in one table
_MAX_SEGMENTS, _MAX_SEGMENT, _MAX_BRACES = 62, 255, 32  # a policy file refuses a glob that is past these
_PLAIN_WORDS = re.compile(r"\w[\w.+-]*( \w[\w.+-]*)*", re.ASCII)


class _Restricted:
    """The paths that today's policy protects or that may hold tokens. No line names them, or a folder above them."""

    def __init__(self, home: str) -> None:
        self._policy, self._tokens = load_policy([]), TokenPaths(home)

    def includes(self, path: str, is_folder: bool) -> bool:
        states = self._policy.tree.states_at(path)
        rules = matching(states)
        for state in states if is_folder else ():
            # A built-in name that counts anywhere outranks a line. The person's own rule would yield to it.
            below = state.reachable()
            rules += (
                each for each in below if each.layer is Layer.USER or not (state.repeats and applies_anywhere(each))
            )
        if any(restricts(rule, "write") or restricts(rule, "read") for rule in rules):
            return True
        has_moved = os.path.realpath(parent := os.path.dirname(path)) != parent  # a rule would follow the new link
        return has_moved or bool(self._tokens.at(path) or (is_folder and self._tokens.beneath(path)))


def policy_lines(rows: Sequence[Row], home: str) -> str:
    """Empty if no question could have been spared. Raises `GuardfsError` if the person's policy cannot be read."""
    paths: dict[str, str] = {}
    folders: set[str] = set()
    hosts: dict[str, str] = {}
    commands: dict[tuple[str, str, str], str] = {}
    for row, verdict in _questions(rows):
        details = row.details
        kind = str(details.get("wider")).removeprefix(KIND_PREFIX)
        if details["risk_type"] == RiskType.NETWORK_ACCESS:
            if (host := destination(row)) and normal_host(host.host) == host.host and not details.get("rule"):
                hosts[str(host)] = verdict
        elif _is_plain_write(row):
            meant = [
                folder_meant(path, details["command"], home) if is_shared(path, home) else path
                for path in written_paths(row)
            ]
            folders.update(meant if details.get("makes_folder") else ())
            # A rule for a folder opens all in it, which is too much for one that was only touched or moved.
            narrow = (path for path in meant if details.get("makes_folder") or not os.path.isdir(path))
            paths |= {path: verdict for path in narrow if not is_shared(path, home)}
        elif kind in (PROJECT_INSTALL, REBUILDABLE_REMOVAL) and _PLAIN_WORDS.fullmatch(details.get("tool") or ""):
            subcommand = details.get("subcommand") or ""
            if not subcommand or _PLAIN_WORDS.fullmatch(subcommand):
                commands[details["tool"], subcommand if kind == PROJECT_INSTALL else "", kind] = verdict
    tables = []
    for verdict in ("allow", "deny"):  # the last match decides
        own = [path for path in paths if paths[path] == verdict]
        if globs := _allowing(own, folders, home) if verdict == "allow" else _globs(outermost(own), home):
            tables.append(f'[[path]]\nglob = {_array(globs)}\nwrite = "{verdict}"\n')
        if names := sorted(host for host in hosts if hosts[host] == verdict):
            tables.append(f'[[host]]\nname = {_array(names)}\nconnect = "{verdict}"\n')
    for tool, subcommand, kind in (each for each in commands if commands[each] == "allow"):
        form = f'program = "{tool}"\n' + (f'subcommand = "{subcommand}"\n' if subcommand else "")
        tables.append(f'[[command]]\n{form}kind = "{kind}"\nverdict = "allow"\n')
    return "\n".join(tables)


def _questions(rows: Sequence[Row]) -> Iterator[tuple[Row, str]]:
    """Each request that asked or would have, with its verdict. A write under an answer's grant would ask next."""
    scopes = set()
    for row in filter(is_request, rows):
        event, approver, scope = (row.details.get(key) for key in ("event", "approver", "scope"))
        if approver in NOBODY or event == "asked":
            yield row, "allow"
        elif event == "answered" and row.decision == Outcome.ALLOW:
            scopes |= {scope} if _is_plain_write(row) else set()
            yield row, "allow"
        elif event == "answered" and row.decision == Outcome.DENY and approver != "log":
            yield row, "deny"
        elif event == "passed" and approver == "grant" and scope in scopes and _is_plain_write(row):
            yield row, "allow"


def _is_plain_write(row: Row) -> bool:
    """Whether it asked only because it lies outside the workspace. A rule of the policy is named by its glob."""
    is_by_rule = "/" in row.details.get("rule", "")
    is_outside = row.details["risk_type"] == RiskType.WRITE_OUTSIDE_WORKSPACE
    return is_outside and not is_by_rule and not row.details.get("protected")


def _allowing(paths: Sequence[str], folders: Collection[str], home: str) -> list[str]:
    """The globs that allow some paths. One for a path covers all beneath it, and `*` only what lies in its folder."""
    if not paths:
        return []
    restricted = _Restricted(home)
    paths = outermost([path for path in paths if not restricted.includes(path, path in folders)])
    sizes = Counter(os.path.dirname(path) for path in paths if path not in folders)
    full = {each for each, size in sizes.items() if size > _MANY_FILES and not is_shared(each, home)}
    full = {each for each in full if not restricted.includes(each, is_folder=True)}
    named = [path for path in paths if path in folders or os.path.dirname(path) not in full]
    return sorted([*_globs(named, home), *(f"{glob.removesuffix('/**')}/*" for glob in _globs(full, home))])


def _globs(paths: Iterable[str], home: str) -> list[str]:
    return [glob for path in paths if (glob := literal_glob(path, home))]


def literal_glob(path: str, home: str) -> str | None:
    """A glob for that path and all beneath it, and nothing else. None if no glob can spell it."""
    text = "~" + path[len(home) :] if is_within(path, home) and home != "/" else path
    names = re.sub(r"[*?[]", r"[\g<0>]", text).split("/")
    names += [] if is_literal(names[-1]) else ["**"]
    is_too_long = len(names) > _MAX_SEGMENTS or max(map(len, names)) > _MAX_SEGMENT or text.count("{") > _MAX_BRACES
    if is_too_long or re.search(r"[\\\ud800-\udfff]", text):
        return None
    return re.sub(r"[{}]", r"\\\g<0>", "/".join(names))


def _array(texts: Sequence[str]) -> str:
    items = [_string(text) for text in texts[:_MAX_NAMES]]
    return f"[{items[0]}]" if len(items) == 1 else "[\n" + "".join(f"    {item},\n" for item in items) + "]"


def _string(text: str) -> str:
    """A TOML string that is also safe on a terminal."""
    escaped = ("\\" + each if each in '"\\' else each if each.isprintable() else f"\\U{ord(each):08X}" for each in text)
    return '"' + "".join(escaped) + '"'
