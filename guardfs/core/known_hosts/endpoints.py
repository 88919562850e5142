"""Reads the endpoints in settings, such as a model's provider or an MCP server, by policy/services.toml.

A *scope* is a set of such files: `HOME` for the agents' own, or a folder's path for those of the project in it.
"""

import glob
import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice, pairwise, takewhile
from typing import Any, NamedTuple

from guardfs.base import places
from guardfs.base.files import HOST
from guardfs.base.services import table
from guardfs.core.known_hosts.registries import expanded
from guardfs.core.policy.rules import Table

HOME = "~"
_MAX_BYTES = 16 << 20
_MAX_ENDPOINTS = 200  # in one file
_URL_KEYS = ("base_url", "baseurl", "url", "httpurl")
_JSON_EXTRAS = r'(?s)("(?:[^"\\]|\\.)*+")|//[^\n]*|/\*.*?(?:\*/|\Z)|,(?=\s*+[}\]])'  # comments and trailing commas
_BARE_VALUE = r"""^([^=]+)=\s*([^\s"'{[].*)"""


class Endpoint(NamedTuple):
    scope: str
    path: str  # of the file
    name: str  # of its entry, in capitals
    url: str
    text: str  # the whole entry


def endpoint_globs(home: str) -> list[str]:
    return [pattern for entry in table()["settings"] for text in entry["paths"] for pattern in expanded(text, home)]


def versions(home: str) -> list[tuple[str, int, int]]:
    """A value that changes whenever one of the agents' own files does."""
    found = []
    for path in (path for pattern in endpoint_globs(home) for path in glob.glob(pattern)):
        with suppress(OSError):
            found.append((path, (status := os.stat(path)).st_size, status.st_ctime_ns))
    return found


def texts_of(paths: Sequence[str], home: str) -> Iterator[tuple[str, str]]:
    """Each file that exists, with its content. A path may start with `~` or a variable."""
    for path in dict.fromkeys(path for text in paths for each in expanded(text, home) for path in glob.glob(each)):
        if content := HOST.data(path, _MAX_BYTES):
            yield path, content.decode("utf-8-sig", "replace")


def settings_texts(home: str, projects: Sequence[str]) -> Iterator[tuple[str, str]]:
    """The agents' JSON and TOML settings, in the home and in some projects."""
    kinds = [settings for settings in table()["settings"] if "entries" in settings]
    names = [name for settings in kinds for name in settings.get("in_project", ())]
    in_projects = [f"{glob.escape(project)}/{name}" for project in projects for name in names]
    return texts_of([*(path for settings in kinds for path in settings["paths"]), *in_projects], home)


def endpoints(scope: str, mentioning: Sequence[str] = ("",)) -> Iterator[Endpoint]:
    """Whoever wrote them. A file that holds none of the words `mentioning` is not parsed."""
    home = places.home()
    for settings in table()["settings"]:
        in_project = [f"{glob.escape(scope)}/{name}" for name in settings.get("in_project", ())]
        for path, text in texts_of(settings["paths"] if scope == HOME else in_project, home):
            if any(word in text for word in mentioning):
                with suppress(ValueError, RecursionError):  # its agent cannot read it either
                    found = islice(_in_file(path, text, settings), _MAX_ENDPOINTS)
                    yield from (Endpoint(scope, path, *each) for each in found)


def given_endpoints(agent: str, argv: Sequence[str]) -> Iterator[Endpoint]:
    """Those that the person gave an agent as it started: in `env NAME=URL`, in an option, or as inline settings.

    Its other words name none, because a prompt may quote anybody.
    """
    assignments = takewhile(lambda word: "=" in word, argv[1:]) if os.path.basename(argv[0]) == "env" else ()
    options = (word if "=" in word else f"{word}={after}" for word, after in pairwise([*argv, ""]) if word[:1] == "-")
    values = [word.partition("=")[::2] for word in (*assignments, *options)]
    for name, url in values:
        if re.fullmatch(r"https?://\S+", url):
            yield Endpoint(HOME, "", name.lstrip("-").replace("-", "_").upper(), url, "")
    for settings in (each for each in table()["settings"] if each.get("agent") == agent):
        texts = [value for name, value in (*os.environ.items(), *values) if name in settings["inline"]]
        if (path := settings["paths"][0]).endswith(".toml"):  # one key each, whose value needs no quotes
            keys = tuple(key.partition(".")[0] for key in settings["entries"])
            texts = ["\n".join(re.sub(_BARE_VALUE, r"\1='\2'", text) for text in texts if text.startswith(keys))]
        for text in filter(None, texts):
            with suppress(ValueError, RecursionError):
                yield from (Endpoint(HOME, "", *each) for each in _in_file(path, text, settings))


def _in_file(path: str, text: str, settings: Table) -> Iterator[tuple[str, str, str]]:
    if "pattern" in settings:
        for found in re.finditer(settings["pattern"], text) if "//" in text else ():
            url = f"http://{found['url']}" if f"http://{found['url']}/" in text else found["url"]
            yield found.groupdict().get("name", "").upper(), url, found[0]
        return
    parsed = _parsed(path, text)
    for name, entry in (each for key in settings["entries"] for each in _entries("", parsed, key.split("."))):
        for url in [entry] if isinstance(entry, str) else _urls(entry):
            if url.startswith(("http://", "https://")):
                yield name.upper(), url, json.dumps(entry, default=str)


def _parsed(path: str, text: str) -> Any:
    if path.endswith(".toml"):
        import tomllib

        return tomllib.loads(text)
    with suppress(ValueError):
        return json.loads(text)
    return json.loads(re.sub(_JSON_EXTRAS, r"\1", text))


def _entries(name: str, value: Any, key: list[str]) -> Iterator[tuple[str, Any]]:
    if not key:
        yield name, value
    elif isinstance(value, dict):
        for inner in value if key[0] == "*" else value.keys() & key[:1]:
            yield from _entries(inner, value[inner], key[1:])


def _urls(entry: Any) -> Iterator[str]:
    for key, value in entry.items() if isinstance(entry, dict) else ():
        yield from [value] if isinstance(value, str) and key.lower() in _URL_KEYS else _urls(value)
