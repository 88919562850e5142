"""Reports escapes: changes to watched names for which guardfs has no record.

watchdog's events only say where to look. What counts is a name's difference from the snapshot.

Beyond 256 folders, or when inotify runs short, a report can come some seconds late. The watcher misses a file that
comes and goes within a tenth of a second or in a run's first half second, and a second writer to a file that an
approved process holds open.
"""

import os
import stat
import threading
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from typing import TYPE_CHECKING

from guardfs.base.files import read_regular_file
from guardfs.base.language import tr
from guardfs.base.terms import Operation
from guardfs.core.policy.contents import MAX_JUDGED_BYTES, WRITTEN_IN_PLACE, is_harmless
from guardfs.core.policy.verdicts import Policy
from guardfs.watch.deep_names import changed_since
from guardfs.watch.expected_changes import ExpectedChanges, is_unchanged
from guardfs.watch.snapshot import Snapshot, Stamp
from guardfs.watch.targets import Targets, lost_its_repository

if TYPE_CHECKING:
    from guardfs.watch.events import FolderEvents

SETTLE_SECONDS = 0.1  # lets a save of several steps count as one change
RESCAN_SECONDS = 2.0  # between scans of the folders that have no watch
_RESCAN_SHARE = 0.02  # of one core: slower scans are made less often
_REPEAT_SECONDS = 0.5  # each report of a name delays its next one by this much more
_MAX_REPEAT_SECONDS = 60.0
_DRAFTS = ".guardfs-"


class Watcher:
    """Needs no guard. `report` gets a path and an operation, and `warn` a sentence, both in the watcher's thread.

    An overlay tells `expected` of its changes. `names` are paths to watch beside the policy's.
    `content_at_start` gives what a file deep in a workspace held when the watcher began, if that is known.
    At the end, each workspace is searched for protected names, except those in `heard`, where a listener paused them.
    """

    def __init__(
        self,
        policy: Policy,
        report: Callable[[str, Operation], None],
        warn: Callable[[str], None],
        names: Sequence[str] = (),
        content_at_start: Callable[[str], bytes | None] = lambda path: None,
        heard: Collection[str] = (),
    ) -> None:
        self.expected = ExpectedChanges()
        self._policy = policy
        self._report = report
        self._warn = warn
        self._names = names
        self._content_at_start = content_at_start
        self._searched = [each for each in policy.workspaces if each not in heard]
        self._began = time.time()
        self._is_first_look = True
        self._suspects: dict[str, Stamp | None] = {}
        self._cleared: dict[str, tuple[Stamp | None, float]] = {}
        self._reports: dict[str, tuple[int, float]] = {}
        self._contents: dict[str, bytes] = {}
        self._warned: set[str] = set()
        self._stopping = threading.Event()
        self._woken = threading.Event()
        self._thread = threading.Thread(target=self._run, name="watcher", daemon=True)
        self.surveyed = threading.Event()

    def start(self) -> None:
        """Takes the snapshot. Until `follow`, only `stop` compares with it, and watchdog is not imported."""
        self._thread.start()

    def follow(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        """Blocks for a last comparison."""
        self._stopping.set()
        self._woken.set()
        self._thread.join()

    def _run(self) -> None:
        try:
            self._targets = Targets(self._policy, self._names)
            self._snapshot = Snapshot(self._targets, self._differs)
            self._snapshot.compare_all()
            self._is_first_look = False
            self.surveyed.set()
            self._woken.wait()
            if not self._stopping.is_set():
                from guardfs.watch.events import FolderEvents

                with closing(FolderEvents(self._woken.set, self._policy.git_dirs)) as events:
                    self._follow(events)
            self._snapshot.compare_all()  # the last events may still be on their way
            self._warn_of_limits()
            self._judge_suspects(last=True)
            self._judge_deep_names()
        except Exception as error:  # a fault here must not pass for silence
            self._warn(tr("The watcher stopped, so escapes go unreported: {cause}", cause=repr(error)))
        finally:
            self.surveyed.set()

    def _follow(self, events: "FolderEvents") -> None:
        """Compares and judges what the events name, until the watcher is stopped."""
        self._snapshot.compare_all(events.watch)
        rescan_at = time.monotonic() + RESCAN_SECONDS
        while not self._stopping.wait(SETTLE_SECONDS):
            self._woken.clear()
            if not events.unwatched:  # or a folder that turns out busy now would get its watch back at once
                rescan_at = time.monotonic() + RESCAN_SECONDS
            self._compare_changed(events)
            if events.unwatched and time.monotonic() >= rescan_at:
                began = time.thread_time()
                folders, events.unwatched = events.unwatched, set()
                self._snapshot.compare_folders(folders, events.watch)
                rescan_at = time.monotonic() + max(RESCAN_SECONDS, (time.thread_time() - began) / _RESCAN_SHARE)
            if self._suspects and self._stopping.wait(SETTLE_SECONDS):
                return
            self._compare_changed(events)
            self._warn_of_limits(events.ran_out)
            delays = self._judge_suspects()
            if events.unwatched:
                delays.append(rescan_at - time.monotonic())
            if not self._stopping.is_set():
                self._woken.wait(min(delays, default=None))

    def _compare_changed(self, events: "FolderEvents") -> None:
        changed = events.take()
        if changed is None:
            self._warn_once(
                tr("inotify overflowed, so the watcher rescanned. A short-lived file may have been missed.")
            )
            self._snapshot.compare_all(events.watch)
        else:
            self._snapshot.compare_paths(changed, events.watch)

    def _warn_of_limits(self, inotify_ran_out: bool = False) -> None:
        if inotify_ran_out:
            self._warn_once(
                tr(
                    "inotify has run out, so the watcher rescans every {seconds} seconds. "
                    "Raise fs.inotify.max_user_watches and fs.inotify.max_user_instances.",
                    seconds=f"{RESCAN_SECONDS:g}",
                )
            )
        for target in self._snapshot.overfull:
            if target.folder in self._targets.listed:
                text = tr("Only {count} names in {folder} are watched.", count=target.limit, folder=target.folder)
                self._warn_once(text)

    def _differs(self, path: str, old: Stamp | None, new: Stamp | None, by_content: bool) -> None:
        if not self._is_first_look:
            self._suspects.setdefault(path, old)
        elif new and self._began * 1e9 < new.changed <= time.time_ns():
            self._suspects[path] = new._replace(modified=0, changed=0)
        elif by_content:
            self._contents[path] = _content(path, new) or b""

    def _judge_suspects(self, last: bool = False) -> list[float]:
        """Reports the changed names that are escapes. Returns the seconds left for each that was put off."""
        delays = []
        for path in sorted(self._suspects):
            count, reported_at = self._reports.get(path, (0, 0.0))
            delay = min(count * _REPEAT_SECONDS, _MAX_REPEAT_SECONDS) - (time.monotonic() - reported_at)
            if delay > 0 and count and not last:
                delays.append(delay)
            elif operation := self._escape(path, self._suspects.pop(path)):
                self._reports[path] = count + 1, time.monotonic()
                self._report(path, operation)
        return delays

    def _judge_deep_names(self) -> None:
        for path, judged_as in changed_since(self._policy, self._searched, int(self._began * 1e9)):
            if path not in self._cleared and self._targets.decision(judged_as, False, os.path.islink(path)):
                earlier = self._content_at_start(path)
                self._contents[path] = earlier or b""
                if self._escape(path, None, judged_as):
                    self._report(path, Operation.CREATE if earlier is None else Operation.WRITE)

    def _escape(self, path: str, old: Stamp | None, judged_as: str | None = None) -> Operation | None:
        if os.path.basename(path).startswith(_DRAFTS):
            return None
        link = os.path.islink(path)
        folder = not link and (os.path.isdir(path) or (not os.path.exists(path) and bool(old and old.is_folder)))
        decision = self._targets.decision(judged_as or path, folder, link)
        if decision is None:
            return None
        old, since = self._cleared.get(path, (old, self._began))
        moment = time.time()
        now, is_accounted_for = self.expected.check(path, since)
        if is_unchanged(old, now):
            return None
        self._cleared[path] = now, moment
        if decision.content is not None and not link:
            earlier, content = self._contents.get(path, b""), _content(path, now)
            if content == b"" and decision.content in WRITTEN_IN_PLACE:
                return None  # it is being written, and an empty one names no code
            self._contents[path] = content or b""
            if is_harmless(decision.content, self._policy, path, earlier, content):
                return None
        if is_accounted_for or (now is None and lost_its_repository(path)):
            return None
        return _operation(old, now)

    def _warn_once(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self._warn(text)


def _content(path: str, stamp: Stamp | None) -> bytes | None:
    if stamp is None or not stat.S_ISREG(stamp.mode):
        return None
    try:
        return read_regular_file(path, MAX_JUDGED_BYTES)
    except FileNotFoundError:
        return None
    except OSError:
        return b"\0"  # no check lets this pass


def _operation(old: Stamp | None, now: Stamp | None) -> Operation:
    if old is None or now is None:
        return Operation.CREATE if old is None else Operation.DELETE
    same_content = (old.inode, old.size, old.modified) == (now.inode, now.size, now.modified)
    return Operation.METADATA if same_content and (old.mode, old.owner) != (now.mode, now.owner) else Operation.WRITE
