"""Tells by name what a tool makes again, and which wildcards reach for more than that."""

import re
from fnmatch import fnmatchcase

from guardfs.base.rebuildable import DELETED_UNASKED

_DISPOSABLE_FILES = (
    "*.py[cod] *.[oad] *.so *.so.* *.l[oa] *.obj *.dylib *.dll *.exe *.class *.jar *.beam *.elc *.hi *.wasm *.map "
    "*.gc[dn][ao] *.gcov *.prof *.profraw *.tsbuildinfo *.whl *.out *.aux *.toc *.bbl *.blg *.fls *.fdb_latexmk "
    "*.log *.log.* *.tmp *.temp *.bak *.orig *.rej *.sw[a-p] *~ #*# .#* *.pid *.sock *.cache *.stamp "
    ".DS_Store ._* Thumbs.db core core.[0-9*]* .coverage .coverage[.*]* .eslintcache *:Zone.Identifier"
)
_WORK_ENDINGS = (
    " py ipynb js jsx mjs cjs ts tsx vue svelte c h cc cpp hpp rs go java kt scala swift cs rb php ex exs lua pl sh "
    "css scss html md rst tex sql db sqlite sqlite3 env pem key tf tfstate toml yml yaml doc docx xlsx "
)


def is_rebuildable_folder(name: str) -> bool:
    return (
        name in DELETED_UNASKED or name.endswith((".egg-info", ".dSYM")) or name.startswith(("cmake-build-", "bazel-"))
    )


def is_disposable_file(name: str) -> bool:
    """Whether a name, or every name that a wildcard stands for, is a compiler's output, a log or an editor's litter."""
    return bool(re.fullmatch(_disposable_pattern(), name)) or fnmatchcase(name, "*.py[[]*]")


def _disposable_pattern() -> str:
    # fnmatch would compile one pattern for each entry.
    escaped = _DISPOSABLE_FILES.replace(".", r"\.").replace(" ", "|")
    return re.sub(r"\*(?![^\[]*\])", ".*", escaped)


def is_work_file(name: str) -> bool:
    """Whether its ending is that of source code, a document or a database."""
    return "." in name and f" {name.rpartition('.')[2]} " in _WORK_ENDINGS


def matches_any_name(pattern: str) -> bool:
    """True of `*`, `.*`, `*.*`, `.[!.]*` and zsh's `*(.)`."""
    return "*" in pattern and not re.sub(r"\[[!^]?[^]]*\]|\(.*\)$", "", pattern).strip("*?.")
