"""Hides credentials in text that is stored, shown or sent away.

`mask_tokens` hides only what is surely a token: a value that this process knows, or one that policy/services.toml
describes. `mask_credentials` also goes by shape and by name. Both can miss one.

Each pattern starts only at the beginning of a word and never backtracks far, so time is linear in the text.
"""

import os
import re
import shlex
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any

from guardfs.base import places
from guardfs.base.errors import StorageError
from guardfs.base.passwords import SHAPES, VALUE, mask_password_options
from guardfs.base.services import table
from guardfs.base.storage import editing_store, read_store
from guardfs.base.tokens import assignments, find_tokens, is_placeholder

MASK = "***"
_MAX_NESTED_QUOTES = 4

_START = r"(?<![\w.-])"
_SECRET_WORD = (
    r"(?:pass(?:word|wd|phrase)|secret|token|credentials?|(?:api|access|private|auth)key)(?![a-z])"
    r"|(?<![a-z])(?:pass|pat|auth|sig|signature|cookie)$|[a-z0-9][_.-](?:key|pwd)(?:[_.-]base)?$"
)
_SHORT_PASSWORD = r"(?:ssh|db|pg|sql|store|key|user|admin|root)pass$|[_-]pwd?$"
# Such a name says where a credential is, or how many there may be.
_ABOUT_A_SECRET = r"[_.-](?:file|path|dir|stdin|fd|url|name|id|type|limit|count)$|^-*no-"

_KEY_BLOCK = r"(?s)(-----BEGIN [A-Z ]{0,40}PRIVATE KEY[A-Z ]{0,10}-----).*?(?=-----END |\Z)"
_HEADER = r"""(?i)(?<!\w)((?:authorization|cookie)["']?[:=][ \t]{0,8}["']?(?:(?:bearer|basic|token) )?)[^"'\n]++"""
_BEARER = r"(?<!\w)(Bearer )[\w.~+/=-]{8,}+"
_URL_PASSWORD = r"(://[^\s/:@]*+:)[^\s/]{1,512}(?=@)"
_URL_TOKEN = r"(https?://)[\w-]{20,}+(?=@)"
# Tokens that cannot be swapped, and so are not in the table of services.
_OTHER_TOKEN = (
    r"(?<![\w-])()(?:(?:xox[aers]-|sk-)[\w-]{16,}+|hf_[A-Za-z0-9]{30,}+|A[KS]IA[A-Z0-9]{16}\b"
    r"|eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*+)"
)
_KEY_LINES = (
    rb"-----BEGIN [A-Z ]{0,40}PRIVATE KEY[A-Z ]{0,10}-----(?:\s|\\n|[\w-]++: [\w,-]++)*+"
    rb"((?:[A-Za-z0-9+/=]{16,}+(?:\r?\n|\\n))++(?:[A-Za-z0-9+/=]++(?=(?:\r?\n|\\n)-----END))?)"
)
# A whole line that gives a name a literal, which has a digit and can hold no code.
_ASSIGNMENT = (
    rb"""(?m)^[ \t]*+(?:export )?["']?([\w.-]++)["']?[ \t]*+[=:][ \t]*+(["']?)(?![a-z_]++\.[a-z_])"""
    rb"""((?=[^\d\n]*+\d)[\w+/=.~@!%*-]{8,}+)\2[,;]?[ \t]*+(?:#|\r?$)"""
)
_LITERAL_URL_PASSWORD = rb"://[^\s/:@]*+:([\w+=.~!%*-]{4,512}+)@"
# A pattern is compiled only for text that holds one of its signs: every run masks its own command line as it starts.
_SHAPES = {
    _KEY_BLOCK: ("private key",),
    _HEADER: ("authorization", "cookie"),
    _BEARER: ("bearer ",),
    _URL_PASSWORD: ("://",),
    _URL_TOKEN: ("://",),
    **SHAPES,
    _OTHER_TOKEN: ("xox", "sk-", "hf_", "akia", "asia", "eyj"),
}
_NAME_SIGNS = ("pass", "secret", "token", "credential", "key", "pat", "auth", "sig", "cookie", "pw")
_NAME = rf"""{_START}([\w.-]++)(["']?[ \t]{{0,8}}[=:][ \t]{{0,8}}|[ \t]{{1,8}}(?=[^\s-]))"""
_LOGIN_KEYS = ("key", "access", "refresh")
_real_values: set[bytes] = set()
_bound_names: set[str] = set()
_NAMES_VERSION = 1


def remember(real: bytes) -> None:
    """From now on this process masks the value wherever it stands."""
    _real_values.add(real)


def remember_names(names: Collection[str]) -> None:
    """From now on these variables' values are masked, in later diffs too. Raises `StorageError`."""
    _load_names()
    if not _bound_names.issuperset(names):
        with editing_store(_names_path(), _NAMES_VERSION) as store:
            store["names"] = sorted({*store.get("names", ()), *names})
        _bound_names.update(names)


def _load_names() -> None:
    with suppress(StorageError):  # a sandbox cannot read it, and holds no real value either
        _bound_names.update(read_store(_names_path(), _NAMES_VERSION).get("names", ()))


def _names_path() -> str:
    return os.path.join(places.state_dir(), "secret-names.json")


def mask_tokens(text: str) -> str:
    content = text.encode(errors="surrogatepass")
    masked = _replaced(content, "", lambda token: MASK.encode())
    return text if masked == content else masked.decode(errors="replace")


def mask_fields(fields: dict[str, Any]) -> dict[str, Any]:
    """`mask_tokens` for each text in a message, at any depth. One with no token costs a single search."""
    texts: list[str] = []
    _map_texts(texts.append, fields)
    whole = "\n".join(texts)
    return fields if mask_tokens(whole) == whole else dict(_map_texts(mask_tokens, fields))


def _map_texts(change: Callable[[str], object], value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _map_texts(change, each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_map_texts(change, each) for each in value]
    return change(value) if isinstance(value, str) else value


def mask_versions(path: str, *contents: bytes) -> list[bytes]:
    """Masks the versions of a file for a diff. Each token gets a number, so that a change to one still shows."""
    _load_names()
    numbers: dict[bytes, int] = {}

    def numbered(token: bytes) -> bytes:
        line_end = token[len(token.rstrip()) :]
        return b"%b%d%b" % (MASK.encode(), numbers.setdefault(token, len(numbers) + 1), line_end)

    return [_replaced(content, path, numbered, _named_literals(content, path)) for content in contents]


def _named_literals(content: bytes, path: str) -> list[tuple[int, int]]:
    """Where a file holds a secret of no known format, as in `SESSION_SECRET=...` or a database's URL."""
    spans = [found.span(3) for found in re.finditer(_ASSIGNMENT, content) if names_a_secret(found[1].decode())]
    spans += [found.span(1) for found in re.finditer(_LITERAL_URL_PASSWORD, content)]
    places = table()["places"]
    listed = [*places["shell"], *places["exports"], *places["home"], *(f"~/{name}" for name in places["anywhere"])]
    # In source code, these looser searches would hide what a person must see.
    if _is_among(path, listed + [text for login in table()["login"] for text in login["paths"]]):
        spans += [each[:2] for each in assignments(content, _is_masked_key) if _is_literal(content[slice(*each[:2])])]
        spans += [found.span(1) for found in re.finditer(rb"\b(?:Bearer|Token) ([\w.~+/=-]{8,}+)", content)]
    return spans


def _replaced(content: bytes, path: str, mask: Callable[[bytes], bytes], more: Sequence[tuple[int, int]] = ()) -> bytes:
    entries = [each for each in table()["file"] if _is_among(path, each["paths"])] if path else []
    spans = [*more, *(token[:2] for token in find_tokens(content, tuple(_bound_names), entries))]
    if b"PRIVATE KEY" in content:
        spans += [found.span(1) for found in re.finditer(_KEY_LINES, content)]
    for real in [real for real in tuple(_real_values) if real in content]:
        spans += [found.span() for found in re.finditer(re.escape(real), content)]
    pieces, copied = [], 0
    for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
        if end > copied:
            pieces += [content[copied:start], mask(content[start:end])]
            copied = end
    return b"".join([*pieces, content[copied:]])


def _is_masked_key(name: str) -> bool:
    is_secret = name in _LOGIN_KEYS or names_a_secret(name)
    return is_secret and not name.lower().endswith(("command", "cmd", "helper"))  # a person must see what would run


def _is_literal(value: bytes) -> bool:
    """Not a word, a path or a command."""
    return not is_placeholder(value) and not value.startswith((b"!", b"/", b"~", b"."))


def _is_among(path: str, patterns: list[str]) -> bool:
    """Whether a file has one of these names, in any folder, or is a backup of one."""
    tails = (pattern.partition("/")[2] for pattern in patterns if "/" in pattern)
    return any(fnmatchcase(f"/{path}", f"*/{tail}{ending}") for tail in tails for ending in ("", "[~._-]*"))


def mask_credentials(text: str) -> str:
    """A command inside `bash -c '...'` has its quotes spelled out. Text with a credential gets plain ones."""
    plain = text
    for _ in range(_MAX_NESTED_QUOTES):
        plain = plain.replace("'\"'\"'", "'").replace("'\\''", "'").replace('\\"', '"')
    masked = _masked(plain)
    return text if masked == plain else masked


def mask_arguments(argv: Sequence[str]) -> list[str]:
    """Masks a command as a whole, because one word can mark the next as a credential."""
    line = shlex.join(argv)
    if (masked := mask_credentials(line)) == line:
        return list(argv)
    try:
        return shlex.split(masked)
    except ValueError:  # a quote went with the credential
        return masked.split()


def _masked(text: str) -> str:
    text = mask_password_options(mask_tokens(text), MASK)
    lowered = text.lower()
    for shape, signs in _SHAPES.items():
        if any(sign in lowered for sign in signs):
            text = re.sub(shape, rf"\1{MASK}", text)
    return _mask_named_values(text) if any(sign in lowered for sign in _NAME_SIGNS) else text


def _mask_named_values(text: str) -> str:
    """`API_KEY=x`, `--password x`, `"token": "x"` and the like."""
    pieces, copied, position = [], 0, 0
    while found := re.compile(_NAME).search(text, position):
        position = found.end()
        name, joint = found.groups()
        # With only a space after it, a plain word such as "token" is more often prose.
        is_prose = joint.isspace() and not name.startswith("-") and "_" not in name and not name.endswith(".password")
        if is_prose or not (names_a_secret(name) or _names_a_password(name)):
            continue
        quote = text[found.start() - 1 : found.start()]
        # In '--password=two words' the value runs to the closing quote.
        to_the_quote = f"[^{quote}\n]{{1,4096}}+(?={quote})|" if joint == "=" and quote in ("'", '"') else ""
        value = re.compile(to_the_quote + VALUE).match(text, position)
        if value:
            pieces += [text[copied:position], MASK]
            copied = position = value.end()
    return "".join(pieces) + text[copied:]


def _names_a_password(name: str) -> bool:
    """The short forms, which are too unsure a reason to withhold a variable."""
    return bool(re.search(_SHORT_PASSWORD, name.lower()))


def names_a_secret(name: str) -> bool:
    lowered = name.lower()
    if not any(sign in lowered for sign in _NAME_SIGNS):
        return False
    return bool(re.search(_SECRET_WORD, lowered)) and not re.search(_ABOUT_A_SECRET, lowered)
