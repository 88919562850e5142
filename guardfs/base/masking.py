"""Hides credentials in text that is stored or sent away. It goes by shape and by name, so it can miss one.

Each pattern starts only at the beginning of a word and never backtracks far, so time is linear in the text.
"""

import re
import shlex
from collections.abc import Sequence

MASK = "***"
_MAX_NESTED_QUOTES = 4

_VALUE = r"""(?:"[^"\n]{0,4096}+"|'[^'\n]{0,4096}+'|["']?[^\s"'&;|]++)"""
_START = r"(?<![\w.-])"
_SECRET_WORD = (
    r"(?:pass(?:word|wd|phrase)|secret|token|credentials?|(?:api|access|private|auth)key)(?![a-z])"
    r"|(?<![a-z])(?:pass|pat|auth|sig|signature|cookie)$|[a-z0-9][_.-](?:key|pwd)(?:[_.-]base)?$"
)
# Such a name says where a credential is, or how many there may be.
_ABOUT_A_SECRET = r"[_.-](?:file|path|dir|stdin|fd|url|name|id|type|limit|count)$|^-*no-"

_KEY_BLOCK = r"(?s)(-----BEGIN [A-Z ]{0,40}PRIVATE KEY[A-Z ]{0,10}-----).*?(?=-----END |\Z)"
_HEADER = r"""(?i)(?<!\w)((?:authorization|cookie)["']?[:=][ \t]{0,8}["']?(?:(?:bearer|basic|token) )?)[^"'\n]++"""
_BEARER = r"(?<!\w)(Bearer )[\w.~+/=-]{8,}+"
_URL_PASSWORD = r"(://[^\s/:@]*+:)[^\s/]{1,512}(?=@)"
_URL_TOKEN = r"(https?://)[\w-]{20,}+(?=@)"
_USER_AND_PASSWORD = r"""(?<!\S)((?:-u ?|--(?:proxy-)?user[ =])["']?(?!\d++:\d)[^\s:"']{0,256}+:)(?!//)[^\s"']++"""
_SHORT_FLAG = (
    r"(?<![\w-])((?:mysql\w{0,8}|mariadb)(?: [^\s|;&]{1,128}+){0,12}? -p"
    r"|(?:sshpass|(?:docker|podman) login)(?: [^\s|;&]{1,128}+){0,12}? -p ?"
    r"|redis-cli(?: [^\s|;&]{1,128}+){0,12}? -a )" + _VALUE
)
_KNOWN_TOKEN = (
    r"(?<![\w-])()(?:(?:gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|sk-|[sr]k_(?:live|test)_|AIza|pypi-)[\w-]{16,}+"
    r"|(?:npm|hf)_[A-Za-z0-9]{30,}+|A[KS]IA[A-Z0-9]{16}\b|eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*+)"
)
# A pattern is compiled only for text that holds one of its signs: every run masks its own command line as it starts.
_SHAPES = {
    _KEY_BLOCK: ("private key",),
    _HEADER: ("authorization", "cookie"),
    _BEARER: ("bearer ",),
    _URL_PASSWORD: ("://",),
    _URL_TOKEN: ("://",),
    _USER_AND_PASSWORD: ("-u",),
    _SHORT_FLAG: (" -p", " -a "),
    _KNOWN_TOKEN: ("_", "-", "aiza", "akia", "asia", "eyj"),
}
_NAME_SIGNS = ("pass", "secret", "token", "credential", "key", "pat", "auth", "sig", "cookie", "pwd")
_NAME = rf"""{_START}([\w.-]++)(["']?[ \t]{{0,8}}[=:][ \t]{{0,8}}|[ \t]{{1,8}}(?=[^\s-]))"""
_real_values: set[str] = set()


def remember(real: bytes) -> None:
    """From now on this process masks the value wherever it stands."""
    _real_values.add(real.decode(errors="surrogateescape"))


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
    for real in sorted(_real_values, key=len, reverse=True):
        text = text.replace(real, MASK)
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
        if (joint.isspace() and not name.startswith("--") and "_" not in name) or not _names_a_secret(name):
            continue
        quote = text[found.start() - 1 : found.start()]
        # In '--password=two words' the value runs to the closing quote.
        to_the_quote = f"[^{quote}\n]{{1,4096}}+(?={quote})|" if joint == "=" and quote in ("'", '"') else ""
        value = re.compile(to_the_quote + _VALUE).match(text, position)
        if value:
            pieces += [text[copied:position], MASK]
            copied = position = value.end()
    return "".join(pieces) + text[copied:]


def _names_a_secret(name: str) -> bool:
    lowered = name.lower()
    return bool(re.search(_SECRET_WORD, lowered)) and not re.search(_ABOUT_A_SECRET, lowered)
