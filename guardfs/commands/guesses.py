"""What a program that no table describes would probably start and write, going by common conventions."""

from collections.abc import Sequence
from itertools import pairwise

from guardfs.commands.arguments import Arguments
from guardfs.commands.calls import Target
from guardfs.commands.programs import SHELLS, WELL_KNOWN, program_name

_MAX_WRAPPER_WORDS = 12
_MAX_BARE_WORDS = 1  # A wrapper has a subcommand at most. More words make a sentence.
_OUTPUT_FLAGS = (
    "--output --out --outfile --out-file --output-file --outdir --outDir --out-dir --output-dir --output-directory "
    "--output-path --target-dir --junitxml --junit-xml --log-file --logfile"
)
_IN_PLACE_FLAGS = ("--write", "--fix", "--in-place", "--inplace")
_FORMATTERS = ("black", "isort", "rustfmt")


def wrapped_command(words: Sequence[str]) -> Sequence[str]:
    """`rm -rf out` among the arguments of `some-wrapper -x rm -rf out`. Empty if there is none."""
    bare_words = 0
    for number, word in enumerate(words[:-1][:_MAX_WRAPPER_WORDS]):
        program, following = program_name(word), words[number + 1]
        if word in ("help", "--help") or (bare_words > _MAX_BARE_WORDS and "--" not in words[:number]):
            break
        if program in SHELLS or program == "python":
            starts = following.startswith("-")
        elif program in ("yarn", "bundle"):  # With only flags these would count as an install.
            starts = not following.startswith("-")
        else:
            starts = program in WELL_KNOWN or (program == "sudo" and "--" in words[:number])
        if starts:
            return words[number:]
        bare_words += word.isalpha() and not (number and words[number - 1].startswith("-"))
    return ()


def writes(program: str, words: Sequence[str]) -> list[Target]:
    flags = _OUTPUT_FLAGS.split()
    arguments = Arguments(words, flags)
    paths = arguments.values(*flags) + [word.removeprefix("DESTDIR=") for word in words if word.startswith("DESTDIR=")]
    if arguments.has(*_IN_PLACE_FLAGS) or (program in _FORMATTERS and not arguments.has("--check", "--diff", "-c")):
        # A word after another flag may be that flag's value.
        paths += [word for before, word in pairwise(["", *words]) if before in _IN_PLACE_FLAGS or before[:1] != "-"]
    # Any other word may be a format or a name, as in `--output json`.
    return [Target(path) for path in paths if path.startswith(("/", "../"))]
