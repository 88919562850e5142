"""What each file operation would do, in the policy's terms."""

import errno
import os
import stat
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from guardfs.approval.actors import Actor
from guardfs.approval.changes import Change
from guardfs.approval.programs import is_exempt
from guardfs.base.paths import is_within_any
from guardfs.base.terms import Operation, Verdict
from guardfs.overlay.drafts import saved_by
from guardfs.overlay.habits import forced_link, is_optional_lock, replacement_for
from guardfs.overlay.wording import diff_between
from guardfs.policy.contents import MAX_JUDGED_BYTES, WRITTEN_IN_PLACE, is_harmless
from guardfs.policy.documents import read_regular_file
from guardfs.policy.moves import Finding, at_both_ends, beneath_a_move
from guardfs.policy.rules import Decision
from guardfs.policy.verdicts import Policy

NOTHING_THERE = object()


@dataclass(slots=True)
class Intent:
    change: Change  # with the operation `read`, nothing changes
    findings: list[Finding]
    about: str | None = None  # the path to ask about, where that is not the change's own
    link_text: str | None = None  # what a new symlink would point to
    diff: Callable[[], str] | None = None
    shown: object = None  # stands for what the person sees at the path, and differs once that does
    truncates: bool = False
    judged: bytes | None = None  # content that passed: this lands, and not the file that held it
    judges_writes: bool = False
    removes: list[str] = field(default_factory=list)


class Judge:
    """Judges for one actor. Paths are real, and their last name is never followed."""

    def __init__(self, policy: Policy, actor: Actor) -> None:
        self._policy = policy
        self._actor = actor
        self._exempt = partial(is_exempt, actor, policy)

    def read(self, paths: list[str]) -> Intent:
        return Intent(Change(Operation.READ, paths[0]), self._reads(paths))

    def write(self, paths: list[str], flags: int) -> Intent:
        intent = Intent(Change(Operation.WRITE, paths[0]), [self._write(path) for path in paths])
        intent.truncates = bool(flags & os.O_TRUNC)
        if flags & os.O_TRUNC and flags & os.O_ACCMODE == os.O_WRONLY and len(paths) == 1:
            self._judge_writes_instead(intent)
        if flags & os.O_ACCMODE != os.O_WRONLY:
            intent.findings += self._reads(paths)
        return intent

    def fill(self, path: str, content: bytes | None) -> Intent:
        """A write to a file that is judged by its content. None is a write that is not the whole file."""
        intent = Intent(Change(Operation.WRITE, path), [self._write(path)])
        if content is not None:
            self._pass_by_content(intent, 0, content)
        return intent

    def metadata(self, paths: list[str], folder: bool) -> Intent:
        findings = [self._write(path, folder, skip_content=True) for path in paths]
        return Intent(Change(Operation.METADATA, paths[0], folder=folder), findings)

    def create(self, path: str, kind: int, flags: int = os.O_EXCL, link_text: str | None = None) -> Intent:
        folder = kind == stat.S_IFDIR
        decision = self._policy.judge_write(path, kind == stat.S_IFLNK, folder=folder, exempt=self._exempt)
        if decision.verdict is Verdict.ASK and is_optional_lock(self._actor, path):
            decision = decision._replace(quiet=True)
        change = Change(Operation.CREATE, path, folder=folder)
        intent = Intent(change, [("write", path, decision)], link_text=link_text, shown=link_text or NOTHING_THERE)
        if kind == stat.S_IFREG and flags & os.O_ACCMODE == os.O_WRONLY:
            self._judge_writes_instead(intent)
        if decision.verdict is Verdict.ASK and not decision.quiet:
            self._ask_about(intent, forced_link(self._actor, path) or saved_by(path, bool(flags & os.O_EXCL)))
        return intent

    def delete(self, path: str, folder: bool) -> Intent:
        intent = Intent(Change(Operation.DELETE, path, folder=folder), [self._write(path, folder)], removes=[path])
        intent.shown = os.lstat(path).st_ino
        self._pass_by_content(intent, 0, None)
        if intent.findings[0][2].verdict is Verdict.ASK and (source := replacement_for(self._actor, path)):
            intent.about = path
            # Elsewhere the sandbox may see another file than the host has there.
            if is_within_any(source, self._policy.writable) and self._reads([source])[0][2].verdict is Verdict.ALLOW:
                intent.diff = partial(diff_between, path, source)
                intent.shown = _stamp(path), _stamp(source)
        return intent

    def rename(self, source: str, target: str, exchange: bool = False) -> Intent:
        found = os.lstat(source)
        change = Change(Operation.RENAME, source, target, stat.S_ISDIR(found.st_mode), exchange)
        intent = Intent(change, self._moving(source, target, found))
        if exchange:
            intent.findings += self._moving(target, source, os.lstat(target))
        else:
            intent.removes.append(source)
            self._pass_by_content(intent, 0, None)
            self._bring_content(intent, 1, source, found)
            before, after = (decision.strictness for _, _, decision in intent.findings[:2])
            if stat.S_ISREG(found.st_mode) and found.st_nlink > 1 and before < after:
                # Its other names would write it unasked in later runs. `mv` copies instead.
                raise OSError(errno.EXDEV, "it has other names")
        return intent

    def link(self, sources: list[str], target: str, holder: str) -> Intent:
        """`holder` reaches the file's content."""
        found = os.lstat(sources[0])
        findings = [each for source in sources for each in self._moving(source, target, found)]
        intent = Intent(Change(Operation.LINK, sources[0], target), findings)
        self._bring_content(intent, 1, holder, found)
        self._ask_about(intent, forced_link(self._actor, target))
        return intent

    def land(self, holder: str, target: str) -> Intent:
        """A staged file takes the name `target`."""
        operation = Operation.WRITE if os.path.lexists(target) else Operation.CREATE
        intent = Intent(Change(operation, target), [self._write(target)])
        self._bring_content(intent, 0, holder, os.stat(holder))
        return intent

    def _ask_about(self, intent: Intent, saved: str | None) -> None:
        """Asking about the file that is being saved spares a second question in the middle of the save."""
        if saved is not None:
            intent.findings.append(finding := self._write(saved, skip_content=True))
            if finding[2].verdict is not Verdict.ALLOW and (finding[2].protected or os.path.lexists(saved)):
                intent.about = saved

    def _reads(self, paths: list[str]) -> list[Finding]:
        return [("read", path, self._policy.judge_read(path, self._exempt)) for path in paths]

    def _write(self, path: str, folder: bool = False, skip_content: bool = False) -> Finding:
        def exempt(decision: Decision) -> bool:
            return (skip_content and decision.content is not None) or self._exempt(decision)

        return "write", path, self._policy.judge_write(path, folder=folder, exempt=exempt)

    def _moving(self, source: str, target: str, found: os.stat_result) -> list[Finding]:
        folder = stat.S_ISDIR(found.st_mode)
        findings = list(at_both_ends(self._policy, source, target, folder, stat.S_ISLNK(found.st_mode), self._exempt))
        if folder:
            findings += beneath_a_move(self._policy, source, target, self._exempt)
        return findings

    def _bring_content(self, intent: Intent, position: int, holder: str, found: os.stat_result) -> None:
        _, target, decision = intent.findings[position]
        if not stat.S_ISREG(found.st_mode) or decision.verdict is Verdict.ALLOW:
            return
        intent.diff = partial(diff_between, target, holder)
        intent.shown = (found.st_ino, found.st_size, found.st_ctime_ns, _stamp(target))
        if decision.content is not None:
            content = read_regular_file(holder, MAX_JUDGED_BYTES)
            intent.judged = content if self._pass_by_content(intent, position, content) else None

    def _judge_writes_instead(self, intent: Intent) -> None:
        if intent.findings[0][2].content in WRITTEN_IN_PLACE:
            intent.judges_writes = self._pass_by_content(intent, 0, b"")

    def _pass_by_content(self, intent: Intent, position: int, new: bytes | None) -> bool:
        _, path, decision = intent.findings[position]
        if decision.content is None or os.path.islink(path):
            return False
        old = read_regular_file(path, MAX_JUDGED_BYTES) if os.path.isfile(path) else b""
        if not is_harmless(decision.content, self._policy, path, old, new):
            return False
        intent.findings[position] = self._write(path, skip_content=True)
        return True


def _stamp(path: str) -> object:
    try:
        found = os.lstat(path)
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns
