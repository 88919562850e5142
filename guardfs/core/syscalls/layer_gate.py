"""Decides on each call that changes a draft's layer. Nothing there asks, since nothing lands.

It refuses what the policy denies, and what would copy a secret into the layer, where the overlay sees no read.
Before the rest it has the merge base pinned, and a folder that is to be renamed rebuilt.
"""

import errno
import os
from collections.abc import Callable, Iterator
from functools import cache
from stat import S_ISDIR, S_ISLNK, S_ISREG

from guardfs.base.language import tr
from guardfs.base.nofollow import opened_folder
from guardfs.base.paths import is_within
from guardfs.base.terms import Operation, Verdict
from guardfs.core.approval.changes import Change
from guardfs.core.approval.requests import FileRequest
from guardfs.core.overlay.hints import Hints
from guardfs.core.overlay.intents import Intent, Judge
from guardfs.core.overlay.requests import request_for
from guardfs.core.overlay.staging import put_copy_in_place
from guardfs.core.policy.globs import State
from guardfs.core.policy.moves import Finding
from guardfs.core.policy.rules import Rule
from guardfs.core.policy.verdicts import Policy
from guardfs.core.process.tree import ProcessTree
from guardfs.core.sandbox.layers import LayerKeeper, LayerView
from guardfs.core.sandbox.plan import MountPlan
from guardfs.core.secrets.token_files import TokenFiles
from guardfs.core.syscalls.file_calls import Action, FileCall
from guardfs.core.syscalls.seccomp import COMPLETED

_MAX_REMEMBERED = 4096
_MOVES = (Action.RENAME, Action.EXCHANGE)
_OPERATIONS = {
    Action.CREATE: Operation.CREATE,
    Action.REMOVE: Operation.DELETE,
    Action.RENAME: Operation.RENAME,
    Action.EXCHANGE: Operation.RENAME,
    Action.LINK: Operation.LINK,
    Action.SET_MODE: Operation.METADATA,
}


class LayerGate:
    """`pin` keeps a path's merge base. `catch_up` blocks until the layers show the host's changes.

    `save` gives an undrafted file the content of another on a thread's behalf, and says whether it could.
    """

    def __init__(
        self,
        policy: Policy,
        plan: MountPlan,
        keeper: LayerKeeper,
        processes: ProcessTree,
        hints: Hints,
        tokens: TokenFiles | None,
        pin: Callable[[LayerView, str], None],
        save: Callable[[str, str, int], bool],
        catch_up: Callable[[], None],
    ) -> None:
        self._save, self.catch_up, self._tokens = save, catch_up, tokens
        self._policy, self._plan, self._keeper = policy, plan, keeper
        self._processes, self._hints, self._pin = processes, hints, pin
        self._may_deny_in: dict[str, bool] = {}

    def is_plain(self, view: LayerView, call: FileCall) -> bool:
        """Whether a call can go on at once: it is allowed, and leaves the host's files out of it. For the listener."""
        if call.found and call.action in _MOVES and (S_ISDIR(call.found.st_mode) or call.action is Action.EXCHANGE):
            return False
        if self._is_link_by_git(view, call):
            return False
        for path, found in ((call.path, call.found), (call.target, call.replaced)):
            if path is None:
                continue
            if self._may_deny(path):
                return False
            is_on_host = os.access(path, os.F_OK, follow_symlinks=False)
            if (is_on_host or (found and not S_ISDIR(found.st_mode))) and not view.stored.hides(path):
                return False
        return True

    def _is_link_by_git(self, view: LayerView, call: FileCall) -> bool:
        """A link to a file from below gets another inode number, also after a copy-up. A local clone dies of that."""
        is_by_git = call.action is Action.LINK and self._processes.may_run(call.tid, "git")
        return is_by_git and (os.path.lexists(call.path) or not view.stored.hides(call.path))

    def prepare(self, view: LayerView, call: FileCall, empties: bool, refuse: Callable[[FileRequest], None]) -> int:
        """Does all that must come before a call, on a thread of its own. With `empties`, no old content is copied.

        Returns the answer for the listener.
        """
        if call.target in self._plan.undrafted_files:
            return self._save_undrafted(view, call)
        if self._is_link_by_git(view, call):
            raise OSError(errno.EXDEV, "git then makes a copy")
        touched = list(_touched(view, call))
        findings = [finding for path, status in touched for finding in self._denials(path, status, call)]
        for source in _sources(call) if not empties else ():
            findings += [
                each for path, status in touched if is_within(path, source) for each in self._secret(view, path, status)
            ]
        if findings:
            is_folder = S_ISDIR(call.found.st_mode if call.found else call.file_type)
            change = Change(_OPERATIONS.get(call.action, Operation.WRITE), call.path, call.target, is_folder)
            judge = Judge(self._policy, self._processes.actor(call.tid), self._hints)
            if request := request_for(Intent(change, findings), judge):
                refuse(request)
        for path, _ in touched:
            self._pin(view, path)
        for source in _sources(call) if call.action in _MOVES else ():
            holds_a_mount = any(is_within(point, source) for point in self._plan.by_path)
            is_below = S_ISDIR(os.lstat(view.on_host(source)).st_mode) and os.path.isdir(source)
            if is_below and not holds_a_mount and not view.stored.hides(source):
                self._keeper.rebuild(view, source)
        return 0

    def replace(self, view: LayerView, path: str, content: bytes) -> None:
        """Gives a file in a direct layer new content, without copying the old."""
        self._pin(view, path)
        above, name = os.path.split(path.removeprefix(view.root))
        with opened_folder(above, view.on_host(view.root)) as folder:
            put_copy_in_place(content, os.lstat(name, dir_fd=folder).st_mode, folder, os.fsencode(name), 0)

    def _save_undrafted(self, view: LayerView, call: FileCall) -> int:
        is_new_file = call.found and S_ISREG(call.found.st_mode) and view.stored.hides(call.path)
        if not (call.action is Action.RENAME and call.target and is_new_file):
            return 0
        if not self._save(view.stored.upper_path(call.path), call.target, call.tid):
            return 0  # the kernel refuses it, and the program's next try, in place, asks
        self._keeper.remove(view, call.path)
        return COMPLETED

    def _may_deny(self, path: str) -> bool:
        folder = path.rpartition("/")[0]
        if (may_deny := self._may_deny_in.get(folder)) is None:
            if len(self._may_deny_in) > _MAX_REMEMBERED:
                self._may_deny_in = {}
            may_deny = self._may_deny_in[folder] = any(map(_leads_to_denial, self._policy.tree.states_at(folder)))
        return may_deny and any(map(_leads_to_denial, self._policy.tree.states_at(path)))

    def _denials(self, path: str, status: os.stat_result | None, call: FileCall) -> Iterator[Finding]:
        mode = status.st_mode if status else call.file_type
        if self._may_deny(path):
            # A symlink stands for all the names beneath it.
            decision = self._policy.judge_write(path, S_ISLNK(mode), folder=S_ISDIR(mode))
            if decision.verdict is Verdict.DENY and not decision.discard:
                yield "write", path, decision

    def _secret(self, view: LayerView, path: str, status: os.stat_result | None) -> Iterator[Finding]:
        if status and S_ISREG(status.st_mode) and view.descriptor is None and not view.stored.hides(path):
            # The kernel copies up through the overlay, so the draft gets the stand-ins that any read would show.
            decision = self._policy.judge_read(path, self._tokens.hides_secret if self._tokens else None)
            if decision.verdict is not Verdict.ALLOW:
                reason = tr("a draft cannot change {path}, which holds a secret. Use a run with no draft", path=path)
                yield "read", path, decision._replace(verdict=Verdict.DENY, reason=reason)


def _sources(call: FileCall) -> tuple[str, ...]:
    """The paths whose files the call would copy into the layer."""
    if call.action is Action.EXCHANGE and call.target:
        return call.path, call.target
    return () if call.action in (Action.CREATE, Action.REMOVE) else (call.path,)


def _touched(view: LayerView, call: FileCall) -> Iterator[tuple[str, os.stat_result | None]]:
    """Each path that the call changes, with the file that it has or will get."""
    if call.target is None or call.action not in _MOVES:
        yield from ((path, call.found) for path in (call.path, call.target) if path)
        return
    for source, target in zip(_sources(call), (call.target, call.path), strict=False):
        for path, status in view.walk(source):
            yield from ((path, status), (target + path[len(source) :], status))


@cache
def _leads_to_denial(state: State[Rule]) -> bool:
    return any(rule.table.get("write") == "deny" for rule in state.reachable())
