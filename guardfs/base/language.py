"""English or Chinese. The English text is the key into the catalogues in `locales/zh`."""

import json
import os
from contextlib import suppress
from functools import cache

from guardfs.base import places

LANGUAGES = ("en", "zh")
CATALOGUE_DIR = os.path.join(places.PACKAGE_DIR, "base", "locales", "zh")


@cache
def language() -> str:
    """A long-lived process calls `language.cache_clear()` when it hears of a change."""
    locale = next(filter(None, map(os.environ.get, ("LC_ALL", "LC_MESSAGES", "LANG"))), "")
    wishes = (os.environ.get("GUARDFS_LANG", ""), os.environ.get("PI_LANG", ""), _saved(), locale)
    return next((code for wish in wishes if (code := wish.strip().lower()[:2]) in LANGUAGES), "en")


def _saved() -> str:
    """It does not go through `settings`, whose message about a damaged store needs a language too."""
    if places.ASK_SOCKET_VARIABLE not in os.environ:  # a sandbox cannot read the guard's state
        with suppress(OSError, ValueError, AttributeError, RecursionError), open(places.settings_file(), "rb") as file:
            return str(json.load(file).get("language"))
    return ""


@cache
def catalogue() -> dict[str, str]:
    import tomllib

    translations: dict[str, str] = {}
    for name in sorted(os.listdir(CATALOGUE_DIR)):
        with open(os.path.join(CATALOGUE_DIR, name), "rb") as file:
            translations |= tomllib.load(file)
    return translations


def translated(text: str) -> str:
    """For text that comes from data, such as a shipped rule's reason. Unknown text stays as it is."""
    return catalogue().get(text, text) if language() == "zh" else text


def tr(template: str, /, **values: object) -> str:
    """Translate a literal template, then fill in its `{names}`."""
    return translated(template).format(**values)
