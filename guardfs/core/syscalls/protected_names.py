"""Judges a call in a native folder by the policy's protected names, at any depth."""

import os
import stat
import time
from collections.abc import Callable
from contextlib import suppress

from guardfs.base.files import is_open_for_writing
from guardfs.base.paths import is_within_any, lineage
from guardfs.base.symlinks import resolve
from guardfs.base.terms import Operation, Verdict
from guardfs.core.approval.changes import Change
from guardfs.core.approval.programs import runs_installed
from guardfs.core.approval.requests import Effect
from guardfs.core.approval.tasks import Extent, Reach, Task
from guardfs.core.overlay.hints import Hints
from guardfs.core.overlay.intents import Intent, Judge
from guardfs.core.policy.names import is_for_packages, name_filter, restricted_beneath
from guardfs.core.policy.rules import Decision, Layer
from guardfs.core.policy.verdicts import Policy
from guardfs.core.process.tree import SHELLS, Actor
from guardfs.core.secrets.token_files import TokenFiles
from guardfs.core.syscalls.file_calls import Action, FileCall
from guardfs.git.layout import GIT_SETTINGS, GIT_SIGNS, is_git_folder

_MAX_REMEMBERED = 4096
_MAX_NEW_FOLDERS = 100_000
_MAX_DRAFTS = 256
_CLOCK_REALTIME_COARSE = 5  # the clock that stamps files
_GIT_NAMES = frozenset({".git", *GIT_SETTINGS, *GIT_SIGNS})
# These write git's settings in place, so the content cannot be seen first. It is checked once they have written it.
_WRITE_REPOSITORIES = ("git", "tar", "bsdtar", "unzip")


def _is_file(call: FileCall) -> bool:
    return call.found is not None and stat.S_ISREG(call.found.st_mode)


class ProtectedNames:
    """Picks out the calls that need a closer look. It remembers the run's new folders and its newest files."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self._began = time.clock_gettime_ns(_CLOCK_REALTIME_COARSE)
        self._filters: dict[str, Callable[[str], object]] = {}
        self._new_folders: set[str] = set()
        self.drafts: dict[str, None] = {}
        self.saves: set[tuple[int, str]] = set()  # each thread that tried to move a protected file to a backup's name

    def note_new_folder(self, path: str) -> None:
        if len(self._new_folders) < _MAX_NEW_FOLDERS:
            self._new_folders.add(path)

    def may_matter(self, call: FileCall) -> bool:
        """For the listener's thread, so it is quick and reads no file."""
        if call.file_type == stat.S_IFDIR:
            self.note_new_folder(call.path)
        elif call.file_type == stat.S_IFREG:
            self.drafts[call.path] = None
            if len(self.drafts) > _MAX_DRAFTS:
                del self.drafts[next(iter(self.drafts))]
        elif call.target:
            self.drafts.pop(call.target, None)
        if call.link_text is not None or call.action is Action.EXCHANGE or (call.target and not _is_file(call)):
            # A link or a moved folder can bring any name.
            folder, _, name = (call.target or call.path).rpartition("/")
            if name in _GIT_NAMES or not is_for_packages(self.policy, folder):
                return True
        return self._is_restricted(call.path, call) or (
            call.target is not None and self._is_restricted(call.target, call)
        )

    def _is_restricted(self, path: str, call: FileCall) -> bool:
        folder, _, name = path.rpartition("/")
        if (may_be_restricted := self._filters.get(folder)) is None:
            if len(self._filters) > _MAX_REMEMBERED:
                self._filters = {}
            is_in_hooks = "/hooks/" in f"{folder}/"
            may_be_restricted = bool if is_in_hooks else name_filter(frozenset(self.policy.tree.states_at(folder)))
            self._filters[folder] = may_be_restricted
        if name not in _GIT_NAMES and not may_be_restricted(name):
            return False
        if name in GIT_SIGNS and "/.git/" not in path and is_git_folder(folder, adding=name):
            return True
        is_folder = stat.S_ISDIR(call.found.st_mode if call.found else call.file_type)
        return self.policy.judge_write(path, folder=is_folder).verdict is not Verdict.ALLOW

    def is_guarded_from_removal(self, path: str, found: os.stat_result, decision: Decision) -> bool:
        """Removing a built-in name runs no code. It asks only for the project's own files, which may forbid things."""
        if decision.layer is not Layer.BUILT_IN:
            return True
        is_the_projects = os.path.dirname(path) in self.policy.writable or not decision.rule.startswith("/**/")
        return is_the_projects and found.st_ctime_ns <= self._began

    def task_of(self, actor: Actor, path: str) -> Task | None:
        """A program that fills a new folder, as a clone or a copy does, may bring more protected files into it."""
        folders = [each for each in lineage(os.path.dirname(path)) if each in self._new_folders]
        holder = None
        for process in actor.lineage:
            is_the_agent = process.names & actor.processes.agent_names
            if is_the_agent or (holder and actor.processes.is_agent(process)):
                break
            holder = holder if process.names & SHELLS else process
        return Task(holder, (Reach(folders[-1], Extent.PROTECTED),)) if holder and folders else None


class NativeJudge(Judge):
    """Makes the intent of a native call. Unlike the overlay, it sees no content that is written through a descriptor.

    `on_host` says where the guard can look at a real path of the sandbox.
    """

    def __init__(
        self,
        names: ProtectedNames,
        actor: Actor,
        hints: Hints,
        on_host: Callable[[str], str | None],
        tokens: TokenFiles | None = None,
    ) -> None:
        super().__init__(names.policy, actor, hints, tokens)
        self._names, self._on_host = names, on_host

    def intent_of(self, call: FileCall, other_names: list[str]) -> Intent:
        """`other_names` are the file's hard links. With `judges_writes` set, its content must be checked afterwards."""
        path, paths = call.path, [call.path, *other_names]
        is_folder = stat.S_ISDIR(call.found.st_mode if call.found else call.file_type)
        if call.found is None:
            intent = self._new_name(call)
        elif call.target is not None:
            intent = self._second_name(call, call.found, call.target)
        elif call.action is Action.REMOVE:
            intent = Intent(Change(Operation.DELETE, path, folder=is_folder), [], Effect.REMOVE, vacates=(path,))
            self._leave(intent, path, call.found)
        elif call.action is Action.SET_MODE:
            intent = self.metadata(paths, is_folder)
        else:
            intent = self.write(paths, call.flags)
        if call.found is None or call.target is not None:
            self._complete_a_repository(intent, call.target or path)
        intent.change = intent.change._replace(native=True)
        # An empty folder runs nothing, and each file that comes into it asks.
        is_only_a_folder = is_folder and call.target is None
        intent.findings = [
            (access, name, decision)
            for access, name, decision in intent.findings
            if access == "write" and not (is_only_a_folder and name == path and decision.layer is Layer.BUILT_IN)
        ]
        return intent

    def _new_name(self, call: FileCall) -> Intent:
        intent = self.create(call.path, call.file_type, call.flags, call.link_text)
        if call.link_text is not None:
            source = resolve(os.path.join(os.path.dirname(call.path), call.link_text), opaque=("/proc",))
            self._link_a_folder(intent, source, call.path)
        return intent

    def _second_name(self, call: FileCall, found: os.stat_result, target: str) -> Intent:
        operation = Operation.LINK if call.action is Action.LINK else Operation.RENAME
        is_folder, exchange = stat.S_ISDIR(found.st_mode), call.action is Action.EXCHANGE
        from_draft = call.path in self._names.drafts
        intent = Intent(Change(operation, call.path, target, is_folder, exchange, from_draft=from_draft), [])
        intent.effect = Effect.MOVE_FOLDER if is_folder or exchange else Effect.SAVE
        self._arrive(intent, call.path, found, target)
        if exchange and call.replaced:
            self._arrive(intent, target, call.replaced, call.path)
        elif call.action is Action.RENAME:
            intent.vacates = (call.path,)
            # An editor's save starts by moving the file to its backup's name. A later no would leave it there.
            self._leave(intent, call.path, found, begins_save=_is_file(call) and target.startswith(call.path))
        return intent

    def _leave(self, intent: Intent, path: str, found: os.stat_result, begins_save: bool = False) -> None:
        decision = self._write(path, stat.S_ISDIR(found.st_mode))[2]
        if decision.verdict is Verdict.ALLOW:
            return
        if begins_save:
            self._names.saves.add((self.actor.tid, path))
        # Where the move is refused, vim copies the file and removes it instead.
        if (self.actor.tid, path) in self._names.saves or self._names.is_guarded_from_removal(path, found, decision):
            intent.findings.append(("write", path, decision))
            self._pass_by_content(intent, len(intent.findings) - 1, None)

    def _arrive(self, intent: Intent, source: str, found: os.stat_result, target: str) -> None:
        if stat.S_ISDIR(found.st_mode):
            self._bring_all(intent, source, target)
            return
        is_link = stat.S_ISLNK(found.st_mode)
        intent.findings.append(("write", target, self.policy.judge_write(target, is_link, exempt=self._exempt)))
        if is_link:
            intent.shown = text = os.readlink(source)
            self._link_a_folder(intent, resolve(os.path.join(os.path.dirname(target), text), opaque=("/proc",)), target)
        else:
            self._bring_content(intent, len(intent.findings) - 1, source, found)

    def _link_a_folder(self, intent: Intent, source: str, link: str) -> None:
        """A link brings only the files that were not protected where they lie, as in `node_modules`."""
        is_uncovering = is_for_packages(self.policy, source) and not is_for_packages(self.policy, link)
        if is_uncovering and is_within_any(source, self.policy.writable) and os.path.isdir(source):
            self._bring_all(intent, source, link)

    def _bring_all(self, intent: Intent, source: str, target: str) -> None:
        """Also covers a folder that takes the name of a bare repository's `hooks`."""
        is_hooks = os.path.basename(target) == "hooks" and is_git_folder(above := os.path.dirname(target))
        judged = f"{above}/.git/hooks" if is_hooks and "/.git/" not in target else target
        for entry, judged_as in restricted_beneath(self.policy, source, judged):
            self._bring(intent, entry.path, judged_as, target + entry.path.removeprefix(source))

    def _complete_a_repository(self, intent: Intent, path: str) -> None:
        """Settings and hooks that were harmless files until now become a bare repository's."""
        folder, name = os.path.split(path)
        if name not in GIT_SIGNS or "/.git/" in path or is_git_folder(folder) or not is_git_folder(folder, adding=name):
            return
        if name == "commondir":
            intent.findings.append(("write", path, self.policy.judge_write(f"{folder}/.git/commondir")))
        for entry, judged_as in restricted_beneath(self.policy, folder, folder, is_bare=True):
            if judged_as != entry.path:
                self._bring(intent, entry.path, judged_as, entry.path)

    def _bring(self, intent: Intent, holder: str, judged_as: str, path: str) -> None:
        """The file `holder` comes to `path`, where the rules for `judged_as` apply."""
        found = os.lstat(holder)
        decision = self.policy.judge_write(judged_as, stat.S_ISLNK(found.st_mode), exempt=self._exempt)
        alone = Intent(intent.change, [("write", judged_as, decision)])
        self._bring_content(alone, 0, holder, found)
        if alone.obstacles:
            intent.findings.append(("write", path, alone.findings[0][2]))
            intent.diff = alone.diff if intent.diff is str else intent.diff
            intent.shown = hash((intent.shown, alone.shown))

    def _bring_content(self, intent: Intent, position: int, holder: str, found: os.stat_result) -> None:
        """A file that is still open for writing can get any content after it has been judged."""
        finding = intent.findings[position]
        super()._bring_content(intent, position, holder, found)
        if intent.findings[position] is not finding and is_open_for_writing(holder):
            intent.findings[position] = finding

    def _judge_writes_instead(self, intent: Intent) -> None:
        """Lets a file be opened unasked if its content is likely to be harmless."""
        _, path, decision = intent.findings[0]
        if decision.verdict is not Verdict.ASK or (process := self.actor.process) is None:
            return
        # An agent's own bubblewrap makes an empty file for each protected name that it covers.
        is_expected = not os.path.lexists(path) and runs_installed(process, self.policy, ("bwrap",))
        if not is_expected and decision.content is not None:
            if source := self._source_of_copy(os.path.basename(path)):
                copy = Intent(intent.change, intent.findings[:1])
                self._bring_content(copy, 0, source, os.stat(source))
                is_expected, intent.diff = not copy.obstacles, copy.diff
            else:
                is_expected = runs_installed(process, self.policy, _WRITE_REPOSITORIES)
        if is_expected:
            intent.findings[0], intent.judges_writes = ("write", path, Decision(Verdict.ALLOW)), True

    def _source_of_copy(self, name: str) -> str | None:
        """A program that copies a file has it open by the time that it opens the copy."""
        with suppress(OSError), os.scandir(f"/proc/{self.actor.tid}/fd") as descriptors:
            for descriptor in descriptors:
                with suppress(OSError):
                    path = os.readlink(descriptor.path)
                    if path.startswith("/") and os.path.basename(path) == name and (found := self._on_host(path)):
                        return found if os.path.isfile(found) else None
        return None
