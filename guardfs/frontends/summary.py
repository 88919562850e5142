"""Lists for the closing summary. `review_text.py` words most of it."""

import os
import shlex
from collections.abc import Sequence

from guardfs.base.language import tr
from guardfs.base.masking import mask_credentials
from guardfs.base.text import shortened

_MAX_LISTED = 10
_MAX_WIDTH = 300


def job_lines(jobs: Sequence[list[bytes]]) -> list[str]:
    lines = (shlex.join(map(os.fsdecode, argv)) for argv in jobs if any(argv))
    commands = [shortened(mask_credentials(line), _MAX_WIDTH) for line in lines]
    return listed(tr("Ended {count} background job(s):", count=len(commands)), commands)


def listed(heading: str, items: list[str], limit: int = _MAX_LISTED) -> list[str]:
    """A heading with up to `limit` items under it. With no items, nothing."""
    more = [tr("and {count} more", count=len(items) - limit)] if len(items) > limit else []
    return [heading, *(f"  {item}" for item in (*items[:limit], *more))] if items else []
