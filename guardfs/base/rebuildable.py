"""Recognises dependency, cache and build folders, which a tool can make again."""

import re
from collections.abc import Collection

# A tool makes these again by itself, with nothing to download.
SELF_RENEWING = frozenset(
    {"__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".parcel-cache", ".turbo", ".zig-cache"}
)
# Only a tool fills a folder with one of these names, so checkpoints leave it out.
_TOOLS_OWN = (
    SELF_RENEWING
    | {"node_modules", "bower_components", ".venv", ".tox", ".nox", ".eggs", ".dart_tool", ".gradle", ".stack-work"}
    | {"dist-newstyle", "zig-out", ".next", ".nuxt", ".svelte-kit", ".angular"}
)
# These are slow to fetch again, so deleting one still asks.
CACHE_NAMES = _TOOLS_OWN | {".pnpm-store", "site-packages", ".terraform"}
CACHE_MARKERS = ("CACHEDIR.TAG", "pyvenv.cfg")
# These may hold work too. Checkpoints list their files, and each is copied just before it is destroyed.
OUTPUT_NAMES = frozenset({"build", "_build", "dist", "target", ".cache"})
_NOT_COPIED = CACHE_NAMES | OUTPUT_NAMES
# Deleting these is routine, and checkpoints cover them in case they hold work.
DELETED_UNASKED = (
    _TOOLS_OWN
    | OUTPUT_NAMES
    | {"venv", "Pods", "DerivedData", ".hypothesis", "htmlcov", ".nyc_output", ".vite", ".sass-cache", ".output"}
    | {".astro", ".docusaurus", "storybook-static", "_site", ".build", "out", "obj", "coverage", "CMakeFiles"}
)
# A folder named `app.git` may be a bare repository, or may just hold the workspace.
_IN_GIT_FOLDER = r"/\.git/|\.git/(logs/)?refs/|\.git/worktrees/[^/]+/$"


def looks_rebuildable(path: str, names: Collection[str] = ()) -> bool:
    """Whether checkpoints leave a folder out, by its name or `names` in it. In a git folder, `build` is a branch."""
    has_sign = path.rpartition("/")[2] in CACHE_NAMES or any(marker in names for marker in CACHE_MARKERS)
    return has_sign and not (".git/" in f"{path}/" and re.search(_IN_GIT_FOLDER, f"{path}/"))


def is_in_rebuildable(path: str) -> bool:
    """By the names of the folders above it."""
    return not _NOT_COPIED.isdisjoint(path.partition("/.git/")[0].split("/")[:-1])
