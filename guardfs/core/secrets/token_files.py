"""Shows a file's tokens as stand-ins, and remembers them so that a save can have the real ones back."""

import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress

from guardfs.base.files import read_regular_file
from guardfs.base.language import tr
from guardfs.base.masking import MASK, mask_credentials
from guardfs.base.paths import is_within_any
from guardfs.base.text import printable
from guardfs.base.tokens import Token, find_tokens, overlaps
from guardfs.core.policy.rules import Decision, Layer
from guardfs.core.policy.verdicts import Access, Policy
from guardfs.core.process.tree import Actor
from guardfs.core.secrets.environment import exported_secrets, secrets_in_env_tables
from guardfs.core.secrets.logins import is_blanked, is_own_process, login_tokens
from guardfs.core.secrets.token_paths import TokenFile, TokenPaths
from guardfs.core.secrets.tracked import TrackedFiles
from guardfs.core.secrets.vault import Vault
from guardfs.core.secrets.write_back import Swap, as_git_spells, key_at, orphaned, restored, text_bytes

MAX_BYTES = 64 << 20  # a larger file is left as it is
_MIN_DISTINCT = 16  # a shorter value may stand elsewhere in its file by chance
_REMEMBERED_BY_CLAUDE = 20
_NETRC_PASSWORD = r"(?i)\b(?:password|account)\s+[^\s*]"


def content_of(path: str) -> bytes:
    """Empty where there is no regular file that may be read."""
    with suppress(OSError):
        if len(content := read_regular_file(path, MAX_BYTES)) <= MAX_BYTES:
            return content
    return b""


def overwrite(fd: int, content: bytes) -> None:
    """Writes before it truncates, so the file is never empty."""
    written = 0
    while written < len(content):
        written += os.pwrite(fd, content[written:], written)
    os.ftruncate(fd, written)


class TokenFiles:
    """Any thread may use it. Paths are real, and contents keep their length."""

    def __init__(self, policy: Policy, vault: Vault, report: Callable[[str], None] = lambda text: None) -> None:
        self.paths = TokenPaths(policy.home)
        self.deleted_earlier: Callable[[str], bytes] = lambda path: b""  # what an earlier run deleted at a path
        self._recalled: set[str] = set()
        self._policy, self._vault, self._report = policy, vault, report
        self._lock, self._tracked = threading.RLock(), TrackedFiles(policy)
        self._swaps: dict[str, frozenset[Swap]] = {}  # all that each path has held in this run
        self._latest: dict[str, tuple[bytes, bytes]] = {}  # each path's last content, and how it was shown

    def shown(self, path: str, content: bytes, file: TokenFile | None = None) -> bytes:
        """The content as the sandbox sees it."""
        with self._lock:
            if path not in self._latest or self._latest[path][0] != content:
                self._latest[path] = content, self._hidden(path, content, file)
            hidden = self._latest[path][1]
            return content if hidden == content or self._tracked.includes(path, content, hidden) else hidden

    def is_tracked(self, path: str) -> bool:
        """Whether a file that was given this name would keep its tokens, because git tracks that name."""
        return TrackedFiles(self._policy).includes(path, b"", os.urandom(8))

    def remember(self, path: str) -> None:
        """Call it before a file is replaced or removed."""
        if self.paths.at(path):
            self.shown(path, content_of(path))

    def has_held_tokens(self, path: str) -> bool:
        self._recall(path)
        return bool(self._swaps.get(path))

    def holds_tokens(self, path: str) -> bool:
        return self.paths.at(path) is not None and self.shown(path, content := content_of(path)) != content

    def restored(self, path: str, content: bytes) -> bytes:
        """What the host's file gets when the sandbox saves this content."""
        if not self._swaps.get(path) and path not in self._recalled and any(self._stand_ins_in(content)):
            self._recall(path)
        swaps = self._swaps.get(path)
        return restored(content, swaps) if swaps else content

    def _recall(self, path: str) -> None:
        """Learns the tokens of a file that an earlier run deleted, for when it comes back from a stash or a copy."""
        if self._swaps.get(path) or path in self._recalled:
            return
        if (content := self.deleted_earlier(path)) and not self.is_tracked(path):
            with self._lock:
                self._hidden(path, content, None)
        self._recalled.add(path)

    def _stand_ins_in(self, content: bytes) -> Iterator[bytes]:
        text = content[text_bytes(content)]
        tokens = find_tokens(text, self._vault.audience.of_variable, [])
        return filter(self._vault.is_stand_in, (text[token.start : token.end] for token in tokens))

    def loses_token(self, path: str, content: bytes) -> bool:
        """Whether a restored content has a stand-in in a real token's place."""
        return orphaned(content, self._swaps.get(path, frozenset()))

    def is_wholly_swapped(self, path: str) -> bool:
        """Whether a file holds tokens, and nothing else that looks like a secret. A login never counts."""
        file = self.paths.at(path)
        if file is None or file.agents or not file.is_listed or not self.holds_tokens(path):
            return False
        content = self.shown(path, content_of(path))
        text = content[text_bytes(content)]
        for swap in self._swaps[path]:
            text = text.replace(swap.stand_in, MASK.encode())
        rest = re.sub("[\"']", "", text.decode(errors="replace"))
        return mask_credentials(rest) == rest and not re.search(_NETRC_PASSWORD, rest)

    def hides_secret(self, access: Access, path: str, decision: Decision) -> bool:
        """Whether stand-ins take the place of a rule's question. The person's own rules always ask."""
        return access == "read" and decision.layer is Layer.BUILT_IN and self.is_wholly_swapped(path)

    def is_login_of(self, file: TokenFile, actor: Actor) -> bool:
        return bool(file.agents) and is_own_process(actor, file.agents, self.paths.all_agents)

    def would_blank_login(self, path: str, content: bytes) -> bool:
        file = self.paths.at(path)
        return bool(file and file.agents) and is_blanked(content_of(path), content)

    def keeps_login(self, path: str, content: bytes) -> bool:
        """Whether a finished save must be dropped, because it would blank a login. If so, the person is told."""
        if is_blank := self.would_blank_login(path, content):
            text = tr("The sandbox blanked the login in {path}. Your file is unchanged.", path=printable(path))
            self._report(f"{text} {tr('To log out, start the agent outside the guard.')}")
        return is_blank

    def uncovered_by_move(self, source: str, target: str) -> list[str]:
        """The files at or beneath `source` whose tokens would be real under their new names."""

        def stays_hidden(path: str) -> bool:
            before, after = self.paths.at(path), self.paths.at(target + path.removeprefix(source))
            if before is None or after is None or before.agents != after.agents:
                return False
            if self.is_tracked(target) and not self.holds_tokens(target):
                return False
            content = content_of(path)  # a tool's own syntax, which finds tokens of any format, goes by the name
            return len(self._vault.find(content, after.name)) >= len(self._vault.find(content, before.name))

        moved = (source, *self.paths.beneath(source))
        return [path for path in moved if self.holds_tokens(path) and not stays_hidden(path)]

    def notices(self) -> list[str]:
        """For the end of a run: the files in which a stand-in has taken a real token's place."""
        with self._lock:
            paths = [path for path, swaps in self._swaps.items() if swaps and orphaned(content_of(path), swaps)]
            paths += [path for path in self._with_stray_stand_ins() if path not in paths]
            gone = [] if paths else list(self._gone_with_tokens())
        return [
            tr(
                "{path} is gone, and a stash or copy that the run made of it holds only stand-ins. "
                "Once it is back, a run here puts your tokens in again. Or use `guardfs rewind`.",
                path=printable(path),
            )
            for path in gone
        ] + [
            tr(
                "{path} now holds a stand-in in place of your token, which stays real only under its own key "
                "in its own file. Put the token back, or use `guardfs {command}`.",
                path=printable(path),
                command="rewind" if is_within_any(path, self._policy.workspaces) else "undo",
            )
            for path in paths
        ]

    def _workspace_texts(self) -> dict[str, bytes]:
        paths = [path for path in self._latest if is_within_any(path, self._policy.workspaces)]
        return {path: (content := content_of(path))[text_bytes(content)] for path in paths}

    def _gone_with_tokens(self) -> Iterator[str]:
        """The workspace's files that were removed, and whose tokens no other holds."""
        texts = self._workspace_texts()
        for path in texts:
            reals = [swap.real for swap in self._swaps.get(path, ())]
            is_lost = reals and not any(real in text for real in reals for text in texts.values())
            if is_lost and not os.path.lexists(path) and not self.is_tracked(path):
                yield path

    def _with_stray_stand_ins(self) -> Iterator[str]:
        """The workspace's files with a stand-in whose token none of them holds, as after a move by copy."""
        texts = self._workspace_texts()
        for path, text in texts.items():
            reals = map(self._vault.real, self._stand_ins_in(text))
            is_stray = not all(real and any(real in other for other in texts.values()) for real in reals)
            if is_stray and not self.is_tracked(path):
                yield path

    def _hidden(self, path: str, content: bytes, file: TokenFile | None) -> bytes:
        if path in self._vault.passed_files:
            return content
        text = content[part := text_bytes(content)]
        made = self._stand_ins(path, text, file or self.paths.at(path) or TokenFile(path))
        hidden, result = bytearray(text), bytearray(content)
        for start, stand_in in made.items():
            hidden[start : start + len(stand_in)] = stand_in
        result[part] = after = bytes(hidden)
        spans = ((start, start + len(stand_in)) for start, stand_in in made.items())
        swaps = {Swap(key_at(after, start, end), after[start:end], text[start:end]) for start, end in spans}
        self._swaps[path] = self._swaps.get(path, frozenset()) | swaps | as_git_spells(swaps)
        return bytes(result)

    def _stand_ins(self, path: str, text: bytes, file: TokenFile) -> dict[int, bytes]:
        """Each token's stand-in, by its offset."""
        is_others_npmrc = os.path.basename(file.name) == ".npmrc" and not is_within_any(path, self._policy.writable)
        syntax = f"{self._policy.home}/.npmrc" if is_others_npmrc else file.name
        tokens = self._vault.find(text, syntax, self._by_purpose(path, text, file))
        made = {token.start: self._vault.stand_in_for(text, token, path) for token in tokens}
        # An edit beside a token can keep it from being recognised.
        known = {swap.real: swap.stand_in for swap in self._swaps.get(path, ())}
        known |= {text[token.start : token.end]: made[token.start] for token in tokens}
        if os.path.basename(file.name).startswith(".claude.json"):
            known |= {real: stand_in for real, stand_in in self._ends_of_keys().items() if real in text}
        for real, stand_in in known.items():
            for found in re.finditer(re.escape(real), text) if len(real) >= _MIN_DISTINCT else ():
                if not overlaps(token := Token(*found.span()), tokens):
                    tokens.append(token)
                    made[token.start] = stand_in
        return made

    def _ends_of_keys(self) -> dict[bytes, bytes]:
        """Claude Code asks whether to use a key, and keeps the answer by its end. That must fit the stand-in."""
        folder = os.environ.get("CLAUDE_CONFIG_DIR") or f"{self._policy.home}/.claude"
        self.remember(os.path.realpath(f"{folder}/settings.json"))  # it may hold the key, and is read later
        return self._vault.ends(_REMEMBERED_BY_CLAUDE)

    def _by_purpose(self, path: str, text: bytes, file: TokenFile) -> Iterator[Token]:
        """The secrets of no known format, which only the kind of file gives away."""
        is_elsewhere = not is_within_any(path, self._policy.writable)
        if file.agents:
            yield from login_tokens(text)
        elif file.is_script or (is_elsewhere and os.path.basename(file.name).startswith(".envrc")):
            yield from exported_secrets(text)
        elif any(ending in os.path.basename(file.name) for ending in (".json", ".toml")):
            yield from secrets_in_env_tables(text)
            for key in self._vault.audience.keys_of_endpoints(file.name) if b"://" in text else ():
                yield from (Token(*found.span()) for found in re.finditer(re.escape(key), text))
