"""Keeps a program from reading the clipboard through the terminal, with OSC 52 or kitty's OSC 5522. No I/O here.

Requests are dropped from its output. One can still reach the terminal through another program, such as `tee`,
so the terminal's replies are dropped from its input too.
"""

import re

_PARTS = {
    # A terminal skips these in the middle of a sequence. tmux's passthrough doubles each ESC.
    b"skipped": rb"[\x00-\x17\x19\x1b-\x1f\x7f]",
    b"c1": rb"\x9d(?<![\x80-\xff]\x9d) | \xc2\x9d",  # after another high byte, 0x9d is part of a character
    b"end": rb"\x07 | \x1b{1,16}\\ | \xc2?\x9c",
}
# A sequence passes only once its header shows that it is no request, so one that is cut or interrupted goes too.
_REQUEST = re.compile(
    rb"""(?x)
    (?: \x1b %(skipped)s{0,32}+ \] | %(c1)s )
    (?= [0+ ]*+ (?: (?:5|52|55|552|5522)? (?: [^\x07 -~] | \Z )
                  | 52; (?! \w*+; (?: [\w+/=!] | %(end)s ) )
                  | 5522; (?! (?= [ -:<-~]*type=w ) (?! [ -:<-~]*type=r ) [ -:<-~]*+ (?: ; | %(end)s ) )
                  | \d{8} ) )  # it could overflow to 52
    [^\x07\x18\x1a\x1b\x80-\xff]*+ (?P<end> %(end)s )?
    | \x1b (?: %(skipped)s{33,}+ | %(skipped)s*+ \Z )
    | \x1b\[\?5522h (?P<mode>)  # with this mode on, a paste would arrive only through a request
    """
    % _PARTS
)
_REPLY = re.compile(rb"(?:\x1b\]|%(c1)s)(?:52;|5522;type=read)" % _PARTS, re.VERBOSE)
_REPLY_REST = re.compile(rb"[!-~]*+(?:(?P<end>\x07|\x1b\\|\xc2?\x9c)|(?P<half>[\x1b\xc2]\Z))?")
_REPLY_HEADER_BYTES = 16
_CANCEL = b"\x18"


def without_requests(output: bytes) -> bytes:
    output, dropped = _REQUEST.subn(b"", output)
    # What stood on either side of a request may have joined to form another.
    return _REQUEST.sub(_CANCEL, output) if dropped else output


def end_of_decided(output: bytes) -> int:
    """Where a sequence begins that needs more output to be judged, or else the length."""
    for found in _REQUEST.finditer(output):
        if found.end() == len(output) and found.lastgroup is None:
            return found.start()
    return len(output)


class ReplyFilter:
    """Drops the clipboard's content from a terminal's input. It holds no key back, so Escape arrives at once."""

    def __init__(self) -> None:
        self._passed = b""  # the last bytes, which may be the start of a reply
        self._in_reply = False
        self._half_terminator = b""
        self._owes_terminator = False

    def feed(self, data: bytes) -> bytes:
        data, self._half_terminator = self._half_terminator + data, b""
        kept = b""
        while data:
            if self._in_reply:
                rest = _REPLY_REST.match(data)
                assert rest is not None
                data, self._half_terminator = data[rest.end() :], rest["half"] or b""
                self._in_reply = not (data or rest["end"])
                if self._owes_terminator and not self._in_reply:
                    kept += b"\x1b\\"
            elif found := _REPLY.search(self._passed + data):
                start, end = (position - len(self._passed) for position in found.span())
                kept, data = kept + data[: max(start, 0)], data[end:]
                self._passed, self._in_reply, self._owes_terminator = b"", True, start < -1
            else:
                self._passed = (self._passed + data)[-_REPLY_HEADER_BYTES:]
                return kept + data
        return kept
