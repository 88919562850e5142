"""Splits a program's arguments into flags and operands, wherever the flags stand."""

from collections.abc import Collection, Iterable, Sequence


class Arguments:
    """`valued` names the flags that take a value; `attached`, short ones whose value can only be joined on.

    With `in_order`, flags end at the first operand, as for a program that starts another.
    With `clusters` off, `-name` is one flag rather than four.
    """

    def __init__(
        self,
        words: Sequence[str],
        valued: Collection[str] = (),
        *,
        attached: Collection[str] = (),
        in_order: bool = False,
        clusters: bool = True,
        last: Collection[str] = (),
    ) -> None:
        self.options: list[tuple[str, str | None]] = []
        self.operands: list[str] = []
        # Operands straight after a long flag that is not known to take a value, by position.
        self.doubtful: dict[int, str] = {}
        rest = iter(words)
        for word in rest:
            if word == "--":
                after = list(rest)
                self.operands += after
                self.options += [("--", None)] if after else []
            elif word == "-" or not word.startswith("-"):
                self.operands.append(word)
                if in_order:
                    self.operands += rest
            elif word.startswith("--") or not clusters or (len(word) > 2 and word in valued):
                name, equals, value = word.partition("=")
                self.options.append((name, value if equals else next(rest, "") if name in valued else None))
                if not equals and name not in valued:
                    self.doubtful[len(self.operands)] = name
            else:
                for position, letter in enumerate(word[1:], 2):
                    name = "-" + letter
                    if name in valued or name in attached:
                        joined = word[position:]
                        self.options.append((name, joined if joined or name in attached else next(rest, "")))
                        break
                    self.options.append((name, None))
            if last and self.options and self.options[-1][0] in last:
                self.operands += rest

    def has(self, *flags: str) -> bool:
        return self.has_any(flags)

    def has_any(self, flags: Iterable[str], abbreviated: bool = False) -> bool:
        """A flag may be asked for with its value, as `--prune=now`. `--force=false` is not `--force`."""
        for flag in flags:
            for name, value in self.options:
                is_short_for = abbreviated and len(name) > 2 and flag.startswith(name) and "=" not in flag
                if name == flag or is_short_for:
                    if value not in ("false", "none"):
                        return True
                elif value is not None and flag == f"{name}={value}":
                    return True
        return False

    def values(self, *flags: str) -> list[str]:
        return [value for name, value in self.options if name in flags and value is not None]

    def value(self, *flags: str) -> str | None:
        return next(reversed(self.values(*flags)), None)
