"""Hides credentials in text that is stored or sent away. It goes by shape and by name, so it can miss one.

Each pattern starts only at the beginning of a word and never backtracks far, so time is linear in the text.
"""

import re

MASK = "***"

_VALUE = r"""(?:"[^"\n]{0,4096}+"|'[^'\n]{0,4096}+'|["']?[^\s"'&;|]++)"""
_START = r"(?<![\w.-])"
_SECRET_WORD = re.compile(
    r"(?:pass(?:word|wd|phrase)|secret|token|credentials?|(?:api|access|private|auth)key)(?![a-z])"
    r"|(?<![a-z])(?:pass|pat|auth|sig|signature|cookie)$|[a-z0-9][_.-](?:key|pwd)(?:[_.-]base)?$"
)
# Such a name says where a credential is, or how many there may be.
_ABOUT_A_SECRET = re.compile(r"[_.-](?:file|path|dir|stdin|fd|url|name|id|type|limit|count)$|^-*no-")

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
_SHAPES = [
    re.compile(pattern)
    for pattern in (
        _KEY_BLOCK,
        _HEADER,
        _BEARER,
        _URL_PASSWORD,
        _URL_TOKEN,
        _USER_AND_PASSWORD,
        _SHORT_FLAG,
        _KNOWN_TOKEN,
    )
]
_NAME = re.compile(rf"""{_START}([\w.-]++)(["']?[ \t]{{0,8}}[=:][ \t]{{0,8}}|[ \t]{{1,8}}(?=[^\s-]))""")
_NAMED_VALUE = re.compile(_VALUE)
_REST_OF_QUOTE = {quote: re.compile(f"[^{quote}\n]{{1,4096}}+(?={quote})") for quote in "\"'"}


def mask_credentials(text: str) -> str:
    for shape in _SHAPES:
        text = shape.sub(rf"\1{MASK}", text)
    return _mask_named_values(text)


def _mask_named_values(text: str) -> str:
    """`API_KEY=x`, `--password x`, `"token": "x"` and the like."""
    pieces, copied, position = [], 0, 0
    while found := _NAME.search(text, position):
        position = found.end()
        name, joint = found.groups()
        # With only a space after it, a plain word such as "token" is more often prose.
        if (joint.isspace() and not name.startswith("--") and "_" not in name) or not _names_a_secret(name):
            continue
        whole_word_quoted = _REST_OF_QUOTE.get(text[found.start() - 1 : found.start()]) if joint == "=" else None
        value = (whole_word_quoted and whole_word_quoted.match(text, position)) or _NAMED_VALUE.match(text, position)
        if value:
            pieces += [text[copied:position], MASK]
            copied = position = value.end()
    return "".join(pieces) + text[copied:]


def _names_a_secret(name: str) -> bool:
    lowered = name.lower()
    return bool(_SECRET_WORD.search(lowered)) and not _ABOUT_A_SECRET.search(lowered)
