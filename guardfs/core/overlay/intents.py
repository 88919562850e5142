"""What each file operation would do, in the policy's terms."""

import errno
import os
import stat
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from guardfs.base.files import read_regular_file
from guardfs.base.kernel import memfd_create
from guardfs.base.language import tr
from guardfs.base.long_paths import lstat, status
from guardfs.base.paths import is_within_any
from guardfs.base.terms import Operation, RiskType, Severity, Verdict
from guardfs.base.text import printable, shortened
from guardfs.core.approval.changes import Change
from guardfs.core.approval.file_states import stamp_of
from guardfs.core.approval.programs import reader_or_generator
from guardfs.core.approval.requests import Effect
from guardfs.core.overlay.hints import Hints
from guardfs.core.policy.contents import MAX_JUDGED_BYTES, WRITTEN_IN_PLACE, is_harmless, split_by_keys
from guardfs.core.policy.moves import Finding, at_both_ends, beneath_a_move
from guardfs.core.policy.rules import Decision, Layer
from guardfs.core.policy.settings_keys import Split, key_rules
from guardfs.core.policy.verdicts import Access, Policy
from guardfs.core.process.tree import Actor
from guardfs.core.secrets.private_keys import is_stray_key
from guardfs.core.secrets.token_files import TokenFiles, content_of


@dataclass(slots=True)
class Intent:
    """One file operation, with the policy's decision on each path that it touches."""

    change: Change  # with the operation `read`, nothing changes
    findings: list[Finding]
    effect: Effect = Effect.SAVE
    about: str | None = None  # the path to ask about, where that is not the change's own
    link_text: str | None = None  # what a new symlink would point to
    diff: Callable[[], str] = str
    shown: object = None  # identifies the new content that the person sees, and differs once that does
    judged: bytes | None = None  # content that was judged: this lands, and not the file that held it
    split: Split | None = None  # of the judged content, if only a part of it is for the host
    judges_writes: bool = False  # the open passes, and the content that is written is judged instead
    vacates: tuple[str, ...] = ()  # names that it deletes, or moves away

    @property
    def obstacles(self) -> list[Finding]:
        """The findings that stand in the way, the strictest first."""
        findings = [each for each in self.findings if each[2].verdict is not Verdict.ALLOW]
        return sorted(findings, key=lambda finding: finding[2].strictness, reverse=True)

    @property
    def is_discarded(self) -> bool:
        """Whether the write is to be dropped while the program is told that it worked."""
        return any(decision.verdict is Verdict.DENY and decision.discard for _, _, decision in self.obstacles[:1])


class Judge:
    """Asks the policy about one process's file operations, and returns an `Intent` for each.

    Paths are real, and their last name is never followed. Several `paths` are the hard links of one file.
    """

    def __init__(self, policy: Policy, actor: Actor, hints: Hints, tokens: TokenFiles | None = None) -> None:
        self.tokens = tokens
        self.actor = actor
        self.hints = hints
        self.policy = policy
        self.exempted: list[tuple[Finding, str]] = []  # each finding that was waived, with the exempt program

    def read(self, paths: list[str]) -> Intent:
        return Intent(Change(Operation.READ, paths[0]), self._reads(paths))

    def resize(self, paths: list[str]) -> Intent:
        return Intent(Change(Operation.WRITE, paths[0]), [self._write(path) for path in paths])

    def write(self, paths: list[str], flags: int, granted: bool = True) -> Intent:
        """An open for writing.

        A *rewritable* file is one that tools write again unchanged. Unless a grant covers it, its open passes and each
        write is judged by `fill`.
        """
        intent = Intent(Change(Operation.WRITE, paths[0]), [self._write(path) for path in paths], _effect(flags))
        if flags & os.O_ACCMODE == os.O_WRONLY and intent.effect is Effect.SAVE and len(paths) == 1:
            self._judge_writes_instead(intent)
            if intent.findings[0][2].rewritable and lstat(paths[0]).st_size and not granted:
                intent.findings[0], intent.judges_writes = ("write", paths[0], Decision(Verdict.ALLOW)), True
        if flags & os.O_ACCMODE != os.O_WRONLY:
            intent.findings += self._reads(paths)
        return intent

    def fill(self, path: str, content: bytes | None) -> Intent:
        """A write to a file that is judged by its content. None is a write that is not the whole file."""
        intent = Intent(Change(Operation.WRITE, path), [self._write(path)])
        if content is not None and intent.findings[0][2].rewritable:
            intent.findings = [] if read_regular_file(path, len(content)) == content else intent.findings
        elif content is not None:
            self._pass_by_content(intent, 0, content)
        return intent

    def metadata(self, paths: list[str], folder: bool) -> Intent:
        findings = [self._write(path, folder, skip_content=True) for path in paths]
        return Intent(Change(Operation.METADATA, paths[0], folder=folder), findings, Effect.METADATA)

    def create(self, path: str, kind: int, flags: int = os.O_EXCL, link_text: str | None = None) -> Intent:
        folder = kind == stat.S_IFDIR
        decision = self.policy.judge_write(path, kind == stat.S_IFLNK, folder=folder, exempt=self._exempt)
        if decision.verdict is Verdict.ASK and self.hints.is_optional(self.actor, path):
            decision = decision._replace(quiet=True)
        if decision.verdict is Verdict.ASK and kind == stat.S_IFSOCK and self.hints.needs_no_socket(self.actor):
            raise OSError(errno.EEXIST, "no socket there could reach the host's programs")
        change = Change(Operation.CREATE, path, folder=folder)
        intent = Intent(change, [("write", path, decision)], _effect(flags), link_text=link_text, shown=link_text)
        if kind == stat.S_IFREG and flags & os.O_ACCMODE == os.O_WRONLY:
            self._judge_writes_instead(intent)
        if decision.verdict is Verdict.ASK and not decision.quiet:
            self._ask_about(intent, self.hints.saved_by(self.actor, path, bool(flags & os.O_EXCL)))
        return intent

    def delete(self, path: str, folder: bool) -> Intent:
        finding: Finding = (
            "write",
            path,
            self.policy.judge_write(path, folder=folder, exempt=self._exempt, removed=True),
        )
        intent = Intent(Change(Operation.DELETE, path, folder=folder), [finding], Effect.REMOVE)
        intent.vacates = (path,)
        is_socket = stat.S_ISSOCK(lstat(path).st_mode)  # if it has gone, there is nothing to ask
        stays = self.hints.needs_no_socket(self.actor) if is_socket else self.hints.comes_back(self.actor, path)
        if stays and finding[2].verdict is Verdict.ASK:
            intent.findings = [_dropped(finding)]
            return intent
        self._pass_by_content(intent, 0, None)
        if intent.findings[0][2].verdict is Verdict.ASK and (source := self.hints.replacement_for(self.actor, path)):
            intent.about = path
            # Elsewhere the sandbox may see another file than the host has there.
            if is_within_any(source, self.policy.writable) and self._reads([source])[0][2].verdict is Verdict.ALLOW:
                intent.diff = partial(self.hints.diff_between, path, source)
                intent.shown = stamp_of(path), stamp_of(source)
        return intent

    def rename(self, source: str, target: str, exchange: bool = False) -> Intent:
        found = lstat(source)
        change = Change(Operation.RENAME, source, target, stat.S_ISDIR(found.st_mode), exchange)
        intent = Intent(change, self._moving(source, target, found))
        if exchange or change.folder:
            intent.effect = Effect.MOVE_FOLDER
        if exchange:
            intent.findings += self._moving(target, source, lstat(target))
        else:
            intent.vacates = (source,)
            self._pass_by_content(intent, 0, None)
            self._bring_content(intent, 1, source, found)
            before, after = (decision.strictness for _, _, decision in intent.findings[:2])
            if stat.S_ISREG(found.st_mode) and found.st_nlink > 1 and before < after:
                # Its other names would write it unasked in later runs. `mv` copies instead.
                raise OSError(errno.EXDEV, "it has other names")
        return intent

    def link(self, sources: list[str], target: str, holder: str) -> Intent:
        """A file gets the further name `target`. `holder` reaches its content."""
        found = lstat(sources[0])
        findings = [each for source in sources for each in self._moving(source, target, found)]
        intent = Intent(Change(Operation.LINK, sources[0], target), findings)
        self._bring_content(intent, 1, holder, found)
        self._ask_about(intent, self.hints.linked_over(self.actor, target))
        return intent

    def land(self, holder: str, target: str) -> Intent:
        """A staged file takes the name `target`."""
        operation = Operation.WRITE if status(target) else Operation.CREATE
        intent = Intent(Change(operation, target), [finding := self._write(target)])
        if finding[2].verdict is Verdict.ASK and operation is Operation.WRITE and self._changes_nothing(target, holder):
            intent.findings = [_dropped(finding)]
            return intent
        self._bring_content(intent, 0, holder, os.stat(holder))
        return intent

    def _ask_about(self, intent: Intent, saved: str | None) -> None:
        """Add the file that is being saved to the question, which spares a second one in the middle of the save."""
        if saved is not None:
            intent.findings.append(finding := self._write(saved, skip_content=True))
            if finding[2].verdict is not Verdict.ALLOW and (finding[2].protected or status(saved)):
                intent.about = saved

    def _exempt(self, access: Access, path: str, decision: Decision) -> bool:
        if program := reader_or_generator(self.actor, self.policy, decision):
            self.exempted.append(((access, path, decision), program))
        return bool(program)

    def _reads(self, paths: list[str]) -> list[Finding]:
        return [("read", path, self._read(path)) for path in paths]

    def _read(self, path: str) -> Decision:
        def exempt(access: Access, _: str, decision: Decision) -> bool:
            return bool(self.tokens and self.tokens.hides_secret(access, path, decision)) or self._exempt(
                access, path, decision
            )

        if is_stray_key(self.policy, path):  # judged as a key in its usual place
            usual = f"{self.policy.home}/.ssh/id_"
            return self.policy.judge_read(usual, exempt)
        return self.policy.judge_read(path, exempt)

    def _write(self, path: str, folder: bool = False, skip_content: bool = False) -> Finding:
        def exempt(access: Access, path: str, decision: Decision) -> bool:
            return (skip_content and decision.content is not None) or self._exempt(access, path, decision)

        return "write", path, self.policy.judge_write(path, folder=folder, exempt=exempt)

    def _moving(self, source: str, target: str, found: os.stat_result) -> list[Finding]:
        folder = stat.S_ISDIR(found.st_mode)
        findings = list(at_both_ends(self.policy, source, target, folder, stat.S_ISLNK(found.st_mode), self._exempt))
        if folder:
            findings += beneath_a_move(self.policy, source, target, self._exempt)
        for path in self.tokens.uncovered_by_move(source, target) if self.tokens else ():
            reason = tr("It holds tokens, which its new name would not hide.")
            secret = Decision(Verdict.ASK, RiskType.SECRET_READ, Severity.HIGH, reason, layer=Layer.BUILT_IN)
            findings.append(("read", path, secret))
        return findings

    def _bring_content(self, intent: Intent, position: int, holder: str, found: os.stat_result) -> None:
        """Gives the question a diff against the file at `holder`, and judges that content if a rule goes by it."""
        _, target, decision = intent.findings[position]
        if not stat.S_ISREG(found.st_mode) or decision.verdict is Verdict.ALLOW:
            return
        intent.diff = partial(self._diff, target, holder)
        intent.shown = (found.st_ino, found.st_size, found.st_ctime_ns, stamp_of(target))
        if decision.content is not None:
            self._pass_by_content(intent, position, self._restored(target, read_regular_file(holder, MAX_JUDGED_BYTES)))

    def _restored(self, path: str, content: bytes) -> bytes:
        if self.tokens is None:
            return content
        self.tokens.remember(path)
        return self.tokens.restored(path, content)

    def _changes_nothing(self, target: str, holder: str) -> bool:
        return self.hints.changes_nothing(
            self.actor, lambda: (content_of(target), self._restored(target, content_of(holder)))
        )

    def _diff(self, target: str, holder: str) -> str:
        """A stand-in that will become real again is no change."""
        if self.tokens is None or not self.tokens.holds_tokens(target):
            return self.hints.diff_between(target, holder)
        with open(memfd_create("restored"), "wb", buffering=0) as memory:
            memory.write(self._restored(target, content_of(holder)))
            return self.hints.diff_between(target, f"/proc/self/fd/{memory.fileno()}")

    def _judge_writes_instead(self, intent: Intent) -> None:
        """Lets the open of a file that is judged by its content pass, since that content is not known yet."""
        _, path, decision = intent.findings[0]
        if decision.content in WRITTEN_IN_PLACE and not os.path.islink(path):
            routine = self._write(path, skip_content=True)
            # Where an agent's file asks whatever it holds, one question at the open is enough.
            if routine[2].verdict is Verdict.ALLOW or key_rules(self.policy, decision.content) is None:
                intent.findings[0], intent.judges_writes = routine, True

    def _pass_by_content(self, intent: Intent, position: int, new: bytes | None) -> None:
        """Waives the content rule of the finding at `position` if `new` is harmless. None is a removal."""
        _, path, decision = intent.findings[position]
        if decision.content is None or os.path.islink(path):
            return
        old = read_regular_file(path, MAX_JUDGED_BYTES) if os.path.isfile(path) else b""
        routine = self._write(path, skip_content=True)
        split = None if new is None else split_by_keys(decision.content, self.policy, old, new)
        if split and routine[2].verdict is Verdict.ALLOW:
            intent.judged, intent.split = new, split
        if split and split.asking:
            keys = shortened(printable(", ".join(map(".".join, split.asking))), 500)
            reason = tr("{reason} This write changes {keys}.", reason=decision.reason, keys=keys)
            intent.findings[position] = "write", path, decision._replace(reason=reason)
        elif split and split.unknown and not intent.split:
            return  # they would land, so the path stays protected
        elif split or is_harmless(decision.content, self.policy, path, old, new):
            intent.findings[position], intent.judged = routine, new


def _dropped(finding: Finding) -> Finding:
    access, path, decision = finding
    return access, path, decision._replace(verdict=Verdict.DENY, quiet=True, discard=True)


def _effect(flags: int) -> Effect:
    # A handle that can also read can be mapped, and so overwrite.
    only_appends = flags & (os.O_ACCMODE | os.O_APPEND | os.O_TRUNC) == os.O_WRONLY | os.O_APPEND
    return Effect.APPEND if only_appends else Effect.SAVE
