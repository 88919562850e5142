"""Recognises dependency, cache and build folders, which a tool can make again."""

import re
from collections.abc import Collection

# A folder with one of these names is left out of checkpoints, and a command that deletes it is no question.
_BOTH = frozenset(
    {"node_modules", "bower_components", ".venv", ".tox", ".nox", ".eggs", ".dart_tool", ".gradle", ".stack-work"}
    | {"__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".cache", ".parcel-cache", ".turbo", ".zig-cache"}
    | {"build", "_build", "dist", "dist-newstyle", "target", "zig-out", ".next", ".nuxt", ".svelte-kit", ".angular"}
)
# These are too large to copy, but slow to fetch again, so deleting one still asks.
_NOT_COPIED = _BOTH | {".pnpm-store", "site-packages", ".terraform"}
# Deleting these is routine, and checkpoints cover them in case they hold work.
DELETED_UNASKED = (
    _BOTH
    | {"venv", "Pods", "DerivedData", ".hypothesis", "htmlcov", ".nyc_output", ".vite", ".sass-cache", ".output"}
    | {".astro", ".docusaurus", "storybook-static", "_site", ".build", "out", "obj", "coverage", "CMakeFiles"}
)
_MARKERS = ("CACHEDIR.TAG", "pyvenv.cfg")
# A folder named `app.git` may be a bare repository, or may just hold the workspace.
_IN_GIT_FOLDER = r"/\.git/|\.git/(logs/)?refs/|\.git/worktrees/[^/]+/$"


def looks_rebuildable(path: str, names: Collection[str] = ()) -> bool:
    """Whether checkpoints leave a folder out, by its name or `names` in it. In a git folder, `build` is a branch."""
    has_sign = path.rpartition("/")[2] in _NOT_COPIED or any(marker in names for marker in _MARKERS)
    return has_sign and not (".git/" in f"{path}/" and re.search(_IN_GIT_FOLDER, f"{path}/"))


def is_in_rebuildable(path: str) -> bool:
    """By the names of the folders above it."""
    return not _NOT_COPIED.isdisjoint(path.partition("/.git/")[0].split("/")[:-1])
