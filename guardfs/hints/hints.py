"""Gathers the guesses behind the overlay's one interface for them."""

import os

from guardfs.core.overlay.hints import Hints
from guardfs.core.process.tree import Actor
from guardfs.hints import coreutils, git_logins, temp_names
from guardfs.hints.file_diffs import diff_between
from guardfs.hints.tasks import task_of


class ProgramHints(Hints):
    diff_between = staticmethod(diff_between)
    linked_over = staticmethod(coreutils.forced_link)
    replacement_for = staticmethod(coreutils.replacement_for)
    moved_away = staticmethod(coreutils.moved_away)
    only_removes = staticmethod(coreutils.only_removes)
    is_optional = staticmethod(coreutils.is_optional_lock)
    changes_nothing = staticmethod(git_logins.only_reorders)
    side_file = staticmethod(temp_names.side_file)
    task_of = staticmethod(task_of)

    def is_temp_file(self, actor: Actor, path: str, flags: int, mode: int) -> bool:
        if path.endswith(".lock") and git_logins.is_storing(actor):
            return True
        private = not mode & 0o077
        return temp_names.can_be_staged(path, bool(flags & os.O_EXCL), private) and coreutils.makes_temp_files(actor)

    def saved_by(self, actor: Actor, path: str, exclusive: bool) -> str | None:
        return coreutils.forced_link(actor, path) or temp_names.saved_by(path, exclusive)

    def comes_back(self, actor: Actor, path: str) -> bool:
        is_huskys = path.endswith("/_/husky.sh") and actor.process is not None
        return is_huskys and any("husky" in word for word in actor.lineage[0].argv[:2])

    def needs_no_socket(self, actor: Actor) -> bool:
        return actor.process is not None and os.path.basename(actor.process.executable) == "ssh"
