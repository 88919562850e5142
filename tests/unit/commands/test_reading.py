"""The shell reader against bash itself, against random input, and at its limits."""

import itertools
import json
import random
import shlex
import subprocess
from pathlib import Path

import pytest

from guardfs.commands.shell import syntax
from guardfs.commands.shell.expansion import Shell
from guardfs.commands.shell.reader import Outline
from guardfs.commands.walker import Walker

CWD = "/home/u/proj"
LINES = [json.loads(row)["command"] for row in Path(__file__).with_name("cases.jsonl").read_text("utf-8").splitlines()]
DEBRIS = [*"'\"`\\$(){}[]<>|&;#~*=\n\t \0é中\udcff", "$(", "${", "((", "<<", "<<E\n", "\nE\n", "-", "--", "..", "/", ""]


def walked(line):
    walker = Walker(lambda pattern, cwd: [])
    walker.follow(line, Shell(CWD, {"HOME": ["/home/u"]}))
    return walker


def test_words_get_the_values_that_bash_gives_them():
    pieces = [
        "a",
        "-r",
        "'b c'",
        '"d e"',
        "''",
        "\\ ",
        "\\\\",
        '"\\a\\$"',
        "$'\\x41\\t'",
        "$v.",
        '"$v"',
        "${v}",
        "${e}",
    ]
    pieces += ['"${e:-x y}"', "${v%q}", '"${v/p/z}"', '"${l[@]}"', "${l[1]}", "$(echo f g)", '"`echo h`"', "\\\n", "é"]
    pieces += ['"\'"', "'$v'", "x#", "-{i,j}", "-{1..3}", "-{}", "=", "/~"]
    chance = random.Random(1)
    lines = [
        "v='p q'; e=; l=(m 'n o'); printf '<%s>' start "
        + " ".join("".join(chance.choices(pieces, k=chance.randint(1, 3))) for _ in range(3))
        + " end"
        for _ in range(400)
    ]

    script = "\n".join(f"{line}; printf '\\0'" for line in lines)
    printed = subprocess.run(["bash"], input=script, capture_output=True, encoding="utf-8", check=True, timeout=30)

    for line, expected in zip(lines, printed.stdout.split("\0")[:-1], strict=True):
        assert "".join(f"<{word}>" for word in walked(line).calls[-1].argv[2:]) == expected, line


def test_a_dangerous_command_is_found_in_any_nest_and_is_data_once_quoted(labelled):
    nests = [
        "a && {}\n",
        "a | b | c\n{}\n",
        "( {}\n)",
        "{{ {}\n}} 2>&1",
        'x="$( {}\n)"',
        "if a; then {}\nfi",
        "cat <( {}\n)",
    ]
    nests += [
        "for i in 1; do {}\ndone",
        "case a in b) {}\n;; esac",
        "cat <<'E'\n'\nE\n{}\n",
        "while a; do {}\ndone | b",
    ]
    chance = random.Random(2)
    for _ in range(300):
        line = chance.choice(["rm -rf a", "git reset --hard", "sudo id"])
        for _ in range(chance.randint(1, 5)):
            line = chance.choice(nests).format(line) if chance.random() < 0.8 else f"bash -c {shlex.quote(line)}"

        assert [finding.risk_type for finding in labelled.classify_line(line, CWD).findings] == ["dangerous_command"], (
            line
        )
        assert not labelled.classify_line(f"echo {shlex.quote(line)}", CWD).findings, line


def test_damaged_lines_get_a_verdict(labelled):
    chance = random.Random(3)
    for _ in range(3000):
        line = chance.choice(LINES)
        for _ in range(chance.randint(1, 4)):
            at = chance.randint(0, len(line))
            line = line[:at] + chance.choice(DEBRIS) + line[at + chance.choice([0, 0, 1, 4, 99]) :]

        for report in (
            labelled.classify_line(line, CWD),
            labelled.classify_argv(line.replace("\0", "").split(" "), CWD),
        ):
            assert json.loads(json.dumps(report.to_json()))["decision"] in ("allow", "ask", "deny"), line


@pytest.mark.parametrize(
    "line, expected",
    [
        ("cd /a && b | c; (cd /e; f) 2> g & h", "b:/a c:/a f:/e h:/a"),
        ("cd /a && b & c", "b:/a c:/"),
        ("f() { cd /a; b; }; c; f; d", "c:/ b:/a d:/a"),
        ("if a; then cd /b; elif c; then cd /d; elif e; then f; else g; fi; h", "a:/ c:/ e:/ f:/ g:/ h:/b"),
        ("case x in a) cd /b; c;; d|e) ;; *) f & esac; g", "c:/b f:/ g:/b"),
        ("while (a) do case x in esac; done; if b; then fi", "a:/ b:/"),
    ],
)
def test_each_command_of_a_compound_line_runs_in_its_own_folder(line, expected):
    walker = walked(f"cd /; {line}")

    assert [f"{call.argv[0]}:{call.cwd}" for call in walker.calls if call.argv[0] != ":"] == expected.split()


@pytest.mark.parametrize("line", ["a;; b", "case x in a) b; fi", "if a; then b; esac", "(a) b", "if a; fi", "{ a; } }"])
def test_a_wrong_structure_is_refused(line):
    assert [text for text, _ in walked(line).unread] == [line]


def test_a_flat_line_is_read_as_the_parser_reads_it(monkeypatch):
    def readings():
        for size in range(1, 5):
            for pieces in itertools.product(["cd a", "echo b", "sh", "|", "&&", ";", "\n"], repeat=size):
                walker = walked(" ".join(pieces) + " sh" * (size > 3))
                yield walker.calls, [text for text, _ in walker.unread]

    directly = list(readings())
    monkeypatch.setattr(Outline, "_flat_tree", lambda self: None)

    assert directly == list(readings())


@pytest.mark.parametrize(
    "line",
    [
        pytest.param("echo " + "a" * syntax.MAX_CHARACTERS, id="size"),
        pytest.param("a;" * (syntax.MAX_COMMANDS + 1), id="commands"),
        pytest.param("".join(f"v{n}=1 " for n in range(syntax.MAX_VARIABLES + 1)) + "; a | b", id="variables"),
        pytest.param("a" + " >b" * 30_000, id="redirections"),
        pytest.param("echo " + "$(" * 5000 + ")" * 5000, id="substitutions"),
        pytest.param("( " * 5000 + "a" + " )" * 5000, id="subshells"),
        pytest.param("env " * 100 + "ls", id="wrappers"),
        pytest.param("echo " + "{a,b}" * 40, id="braces"),
        pytest.param("a=x;" + "a=$a$a;" * 64, id="doubling"),
        pytest.param("a=(x);" + 'a+=("${a[@]}");' * 64, id="array doubling"),
        pytest.param("f0() { a; };" + "".join(f"f{n + 1}() {{ f{n}; f{n}; }};" for n in range(30)) + "f30", id="calls"),
        pytest.param('c=\'eval "$c"\'; eval "$c"', id="eval"),
    ],
)
def test_a_line_past_a_limit_is_unparsed(labelled, line):
    (finding,) = labelled.classify_line(line, CWD).findings

    assert (finding.risk_type, finding.verdict) == ("unparsed_command", "ask")
    assert "limits" in finding.approval_message


@pytest.mark.parametrize(
    "start",
    [
        pytest.param("true && " * 4000, id="chain"),
        pytest.param("cat | " * 1000, id="pipeline"),
        pytest.param("cat > a <<EOF\n" + "some $text, it's long\n" * 5000 + "EOF\n", id="heredoc"),
        pytest.param("\ufeffls\r\ncat <<EOF\r\na\r\nEOF\r\n", id="byte-order mark and CRLF"),
    ],
)
def test_a_long_or_odd_line_is_read_to_its_end(labelled, start):
    assert [finding.rule for finding in labelled.classify_line(start + "rm -r a", CWD).findings] == ["rm-recursive"]


def test_a_line_lists_folders_for_only_so_many_wildcards():
    listed = []
    walker = Walker(lambda pattern, cwd: listed.append(pattern) or [])

    walker.follow("ls " + "/usr/*/* " * 5000, Shell(CWD, {}))

    assert (len(listed), len(walker.calls[0].argv)) == (64, 5001)


def test_text_that_imitates_a_temporary_name_is_not_trusted(labelled):
    assert labelled.classify_line("rm -rf src/\ud802", CWD).decision == "ask"
    assert labelled.classify_line("rm -rf $'src/\\ud802'", CWD).decision == "ask"
