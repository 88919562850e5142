"""The variables that make programs work well in the sandbox.

If `TMPDIR` or a similar variable names a folder that the sandbox cannot write, it is set to `/tmp`.
"""

import os
import re

from guardfs.base.paths import is_within_any
from guardfs.core.policy.anchoring import Anchors
from guardfs.core.policy.verdicts import Policy

# Each names a folder for temp files. Node reads TMP and TEMP too, and Claude Code and opencode are built on Bun.
_SCRATCH_VARIABLES = ("TMPDIR", "TMP", "TEMP", "CLAUDE_CODE_TMPDIR", "CLAUDE_TMPDIR", "BUN_TMPDIR", "SQLITE_TMPDIR")


def policy_variables(policy: Policy) -> dict[str, str]:
    """The variables of `[sandbox] env`, with a leading `~/` or `$NAME/` expanded. The caller's outrank shipped ones."""
    anchors = Anchors(policy.home, policy.workspaces)
    values = {}
    for document in policy.documents:
        for name, value in document.content.get("sandbox", {}).get("env", {}).items():
            if not (document.shipped and os.environ.get(name)):
                paths = anchors.paths(value, document) if re.match(r"(~|\$\w+)/", value) else []
                values[name] = paths[0] if paths else value
    return values


def scratch_variables(policy: Policy) -> dict[str, str]:
    """Points each variable that names a temp folder at /tmp, unless the sandbox may write that folder."""
    named = [name for name in _SCRATCH_VARIABLES if os.path.isabs(os.environ.get(name, ""))]
    folders = {name: os.path.realpath(os.environ[name]) for name in named}
    return {
        name: "/tmp"
        for name, folder in folders.items()
        if folder not in ("/tmp", "/var/tmp") and not is_within_any(folder, policy.writable)
    }
