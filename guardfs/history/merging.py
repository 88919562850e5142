"""The three-way merge of text that `rewind` and `accept` share."""

from guardfs.base.matching import Matcher

MAX_MERGED_BYTES = 1 << 20


def merged_text(base: bytes, ours: bytes, theirs: bytes) -> bytes | None:
    """Both sides' changes to `base`. None if they overlap, or if a version is binary."""
    from merge3 import Merge3

    if any(b"\0" in each for each in (base, ours, theirs)):
        return None
    merge = Merge3(base.splitlines(True), ours.splitlines(True), theirs.splitlines(True), sequence_matcher=Matcher)
    groups = list(merge.merge_groups())
    if any(group[0] == "conflict" for group in groups):
        return None
    return b"".join(line for group in groups for line in group[1])
