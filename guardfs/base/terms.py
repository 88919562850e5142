"""The words that policy, questions, the log and the wire format share."""

from enum import StrEnum

HOOK_SESSION_PREFIX = "h"  # for a hook with no guard. A guard's id is as long, and all hexadecimal.
ACCEPT_SESSION_PREFIX = "accept-"  # before a draft's id, for the run that its accepts count as
UNDO_SESSION_PREFIX = "undo-"  # for the steps that an undo took itself. They belong to no run
EXEMPTION = "exemption"  # the approver of a flagged command, a reader or a generator that needs no question
UNATTENDED = "unattended"  # the approver of what such a run refuses
KIND_PREFIX = "# kind: "  # of the name of a grant for a kind of command. No command's key starts so.
REFUSED_STATUS = 3  # with --fail-on-refusal, for a command that exits 0 after a refusal
PROJECT_INSTALL = "project_install"
REBUILDABLE_REMOVAL = "rebuildable_removal"


class Verdict(StrEnum):
    ALLOW = "allow"
    ASK = "ask"
    DENY = "deny"

    @property
    def rank(self) -> int:
        return _RANKS[self]


class Severity(StrEnum):
    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"

    @property
    def rank(self) -> int:
        return _RANKS[self]


_RANKS = {"allow": 0, "ask": 1, "deny": 2, "low": 0, "medium": 1, "high": 2}


class RiskType(StrEnum):
    WRITE_OUTSIDE_WORKSPACE = "write_outside_workspace"
    PROTECTED_PATH = "protected_path"
    SECRET_READ = "secret_read"
    DANGEROUS_COMMAND = "dangerous_command"
    DEPENDENCY_OR_ENVIRONMENT_CHANGE = "dependency_or_environment_change"
    PROJECT_RULE = "project_rule"
    UNPARSED_COMMAND = "unparsed_command"
    NETWORK_ACCESS = "network_access"
    RESOURCE_LIMIT = "resource_limit"


class Operation(StrEnum):
    READ = "read"
    WRITE = "write"
    CREATE = "create"
    DELETE = "delete"
    RENAME = "rename"
    LINK = "link"
    METADATA = "metadata"
    EXEC = "exec"
    CONTROL = "control"
    CONNECT = "connect"


class Scope(StrEnum):
    ONCE = "once"
    COMMAND = "command"
    SESSION = "session"
    ALWAYS = "always"
    TASK = "task"


class Outcome(StrEnum):
    """How a question ended."""

    ALLOW = "allow"
    DENY = "deny"
    TIMEOUT = "timeout"
    WITHDRAWN = "withdrawn"


class NetworkMode(StrEnum):
    """From the loosest to the strictest."""

    OPEN = "open"
    ASK = "ask"
    NONE = "none"


class PromptMode(StrEnum):
    AUTO = "auto"
    SOCKET = "socket"
    NONE = "none"
