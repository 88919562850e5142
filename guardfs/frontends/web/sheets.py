"""Remembers the lists of changes that were shown, so that a tick or a diff means the very row that the person saw."""

import secrets
import threading
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from guardfs.base.errors import UsageError
from guardfs.base.language import tr
from guardfs.frontends.review_text import author_of
from guardfs.frontends.web.rows import Row, folded
from guardfs.review.file_diffs import FileDiffs
from guardfs.review.model import PathChange, Review
from guardfs.review.previews import Choice

_KEPT = 12  # a sheet of 50,000 files takes some 30 MB
_sheets: dict[str, "Sheet"] = {}
_lock = threading.Lock()


class Section(NamedTuple):
    place: str | None  # a workspace, or None for outside them
    is_protected: bool
    changes: list[PathChange]
    rows: dict[str, list[Row]]  # by author. A draft and a comparison name none


class Sheet:
    """The changes that one button acts on."""

    def __init__(
        self,
        changes: Sequence[PathChange],
        diffs: FileDiffs,
        review: Review | None = None,
        has_git: bool = False,
        names_authors: bool = False,
    ) -> None:
        self.changes, self.diffs, self.review, self.has_git = changes, diffs, review, has_git
        self.origin = ""  # the checkpoint that a comparison starts at, or a draft's progress
        places = defaultdict(list)
        for change in sorted(changes, key=lambda each: (each.by == "other", each.by, each.command_number or 0)):
            places[None if change.protected else change.workspace, change.protected].append(change)
        self.sections = []
        for place in sorted(places, key=lambda place: (place[1], place[0] is None, place[0])):
            authors = defaultdict(list)
            for change in places[place]:
                authors[author_of(change) if names_authors else ""].append(change)
            self.sections.append(Section(*place, places[place], {name: folded(own) for name, own in authors.items()}))
        self.rows = [row for section in self.sections for rows in section.rows.values() for row in rows]
        self._by_key = {row.key: row for row in self.rows}
        self.id = secrets.token_hex(8)
        with _lock:
            _sheets[self.id] = self
            for old in [*_sheets][:-_KEPT]:
                del _sheets[old]

    def row(self, key: str) -> Row:
        return self._by_key[key]

    def unfolded(self, key: str) -> list[Row]:
        self._by_key |= {each.key: each for each in self._by_key[key].files}
        return self._by_key[key].files

    def choice(self, ticked: Collection[str], unticked: Collection[str]) -> Choice:
        """A file's own tick outranks that of the folder that it was folded under."""
        taken = {each.path for key in ticked if key != "git" for each in self.row(key).members}
        taken -= {row.path for row in (self.row(key) for key in unticked if key != "git") if not row.is_folded}
        offered = [each for row in self.rows if row.can_be_ticked for each in row.members]
        return Choice(
            [each for each in offered if each.path in taken],
            [each for each in offered if each.path not in taken],
            "git" in ticked if self.has_git else None,
        )


def sheet_of(identifier: str) -> Sheet:
    with _lock:
        if (sheet := _sheets.pop(identifier, None)) is None:
            raise out_of_date()
        _sheets[identifier] = sheet
    return sheet


def out_of_date() -> UsageError:
    return UsageError(tr("This list is out of date. Reload the page."))
