"""Changes another program's settings file, and keeps the rest of it as its owner saved it."""

import codecs
import copy
import json
import os
import re
import stat
import tomllib
from collections.abc import Callable, MutableMapping
from typing import Any

from guardfs.base.diffs import hunks
from guardfs.base.errors import StorageError
from guardfs.base.files import read_regular_file
from guardfs.base.language import tr
from guardfs.base.masking import mask_credentials
from guardfs.base.matching import common_length
from guardfs.base.storage import replace_file
from guardfs.base.text import shortened
from guardfs.hooks.agent_folders import MAX_SETTINGS_BYTES

Settings = MutableMapping[str, Any]
_MAX_DIFFED_LINES = 2000


class SettingsFile:
    """Edits go to `text`, which is None for no file. Nothing reaches the disk before `save`."""

    def __init__(self, path: str) -> None:
        self.path = path
        try:
            self._raw: bytes | None = read_regular_file(path, MAX_SETTINGS_BYTES)
        except FileNotFoundError:
            self._raw = None
        except OSError as error:
            raise self.refusal(error.strerror or str(error)) from error
        if len(self._raw or b"") > MAX_SETTINGS_BYTES:
            raise self.refusal(tr("it is over {limit} MiB", limit=MAX_SETTINGS_BYTES >> 20))
        try:
            self._original = None if self._raw is None else self._raw.decode("utf-8-sig").replace("\r\n", "\n")
        except UnicodeError as error:
            raise self.refusal(tr("it is not UTF-8")) from error
        self.text = self._original

    @property
    def changed(self) -> bool:
        return self.text != self._original

    def refusal(self, cause: str) -> StorageError:
        return StorageError(
            tr(
                "Cannot use {path}: {cause}. Nothing was changed. Repair the file, then try again.",
                path=self.path,
                cause=cause,
            )
        )

    def edit(self, change: Callable[[Settings], None]) -> None:
        """Applies `change` to the parsed JSON or TOML. A file that it leaves empty is removed, unless it is a link."""
        import tomlkit

        text, is_toml = self.text or "", self.path.endswith(".toml")
        try:
            settings = tomlkit.parse(text) if is_toml else json.loads(text if text.strip() else "{}")
            if not isinstance(settings, dict):
                raise ValueError(tr("it does not hold a JSON object"))
            before = copy.deepcopy(settings)
            change(settings)
            if settings == before:
                return
            self.text = _ending_like(text, tomlkit.dumps(settings) if is_toml else _json_like(text, settings))
            if is_toml:
                self.text = _with_comments_of(text, self.text)
            if is_toml and tomllib.loads(self.text) != settings:
                raise ValueError(tr("its dotted keys would change their meaning, so write them as [tables]"))
        except json.JSONDecodeError as error:
            raise self.refusal(
                tr("line {line} is not plain JSON, which has no comments ({cause})", line=error.lineno, cause=error.msg)
            ) from error
        except (ValueError, RecursionError, tomlkit.exceptions.TOMLKitError) as error:
            raise self.refusal(str(error)) from error
        if self.text.strip() in ("", "{}") and not os.path.islink(self.path):
            self.text = None

    def diff(self) -> list[str]:
        old, new = ((text or "").splitlines() for text in (self._original, self.text))
        changes = list(hunks(old, new, context=1))[1:]
        if len(changes) > _MAX_DIFFED_LINES:
            changes[_MAX_DIFFED_LINES:] = [tr("… the change goes on beyond this")]
        return ["…" if line.startswith("@@") else shortened(mask_credentials(line), 500) for line in changes]

    def check_writable(self) -> None:
        if self._raw is not None and not os.access(self.path, os.W_OK):
            raise StorageError(
                tr("{path} is read-only. Nothing was changed. Make it writable, then try again.", path=self.path)
            )

    def save(self) -> None:
        real = os.path.realpath(self.path)  # a dotfile manager's link stays a link
        try:
            if self.text is None:
                os.unlink(self.path)
                return
            old = None if self._raw is None else os.stat(real)
            mode = stat.S_IMODE(old.st_mode) if old else 0o600
            os.makedirs(os.path.dirname(real), exist_ok=True)
            replace_file(real, self._encoded(self.text), mode)
            if old and os.getuid() == 0:
                os.chown(real, old.st_uid, old.st_gid)
            os.chmod(real, mode)
        except OSError as error:
            raise StorageError(
                tr("Cannot save {real}: {cause}. Check its folder, then try again.", real=real, cause=error.strerror)
            ) from error

    def _encoded(self, text: str) -> bytes:
        raw = self._raw or b""
        content = (text.replace("\n", "\r\n") if b"\r\n" in raw else text).encode(errors="backslashreplace")
        return codecs.BOM_UTF8 + content if raw.startswith(codecs.BOM_UTF8) else content


def _json_like(old: str, settings: object) -> str:
    indent = re.search(r'\n([ \t]+)"', old)
    return json.dumps(settings, indent=indent[1] if indent else 2, ensure_ascii=False, allow_nan=False)


def _with_comments_of(old: str, new: str) -> str:
    """Puts back the comments after a removed table. tomlkit drops them, though they are about what comes next."""
    old_lines, new_lines = old.splitlines(keepends=True), new.splitlines(keepends=True)
    start = common_length(old_lines, new_lines)
    end = common_length(old_lines[start:][::-1], new_lines[start:][::-1])
    kept = set(new_lines)
    lost = [line for line in old_lines[start : len(old_lines) - end] if line.lstrip()[:1] == "#" and line not in kept]
    new_lines[len(new_lines) - end : len(new_lines) - end] = lost
    return "".join(new_lines)


def _ending_like(old: str, new: str) -> str:
    return new.rstrip("\n") + (old[len(old.rstrip("\n")) :] if old else "\n")
