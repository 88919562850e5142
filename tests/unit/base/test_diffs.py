import random
import subprocess

from guardfs.base.diffs import file_diff, hunks, line_counts


def random_text(chance):
    lines = [chance.choice([b"a\n", b"b\n", b"c\r\n", b"\td\n", b"@@\n", b"\n"]) for _ in range(chance.randrange(30))]
    return b"".join(lines) + chance.choice([b"", b"", b"end"])


def test_patch_turns_the_old_content_into_the_new(tmp_path):
    chance, file = random.Random(1), tmp_path / "f"
    for _ in range(100):
        start, end = random_text(chance), random_text(chance)
        old, new = start + random_text(chance) + end, start + random_text(chance) + end
        file.write_bytes(old)
        lines = list(file_diff(old, new, "f", "f"))
        patch = "".join(f"{line}\n" for line in lines).encode()
        subprocess.run(["patch", "--binary", "-sF0", file], input=patch, check=True, timeout=20)
        assert file.read_bytes() == new
        added, removed = line_counts(old, new)
        assert added - removed == sum((line[0] == "+") - (line[0] == "-") for line in lines)


def test_control_characters_are_spelled_out():
    assert list(file_diff(b"", b"\x1b[2J\n", "/dev/null", "a\nb"))[1:] == ["+++ a\\nb", "@@ -0,0 +1 @@", "+\\x1b[2J"]


def test_binary_and_huge_content_is_only_named():
    assert list(file_diff(b"\0", b"a", "f", "f")) == ["Binary files f and f differ"]
    assert list(file_diff(b"a\n" * 500_001, b"", "f", "f")) == ["# It is too big to compare."]
    assert line_counts(b"\0", b"a") is None


def test_a_large_file_gets_only_its_edits_even_if_no_line_is_unique():
    chance = random.Random(1)
    for kinds in (2, 50, 10**9):
        old = [f"{chance.randrange(kinds)}\n" for _ in range(50_000)]
        new = ["edited\n" if number % 1000 == 7 else line for number, line in enumerate(old)]
        assert line_counts("".join(old).encode(), "".join(new).encode()) == (50, 50)
    assert list(hunks(old, new, context=0))[:3] == ["@@ -8 +8 @@", f"-{old[7]}", "+edited\n"]


def test_a_table_that_repeats_itself_gets_only_its_edits():
    old = [f"{number * number % 97}\n" for number in range(5000)]
    new = [*old[:10], "added\n", *old[10:2000], "edited\n", *old[2001:4000], *old[4001:]]
    assert [*hunks(old, new, context=0)] == [
        *("@@ -10,0 +11 @@", "+added\n"),
        *("@@ -2001 +2002 @@", f"-{old[2000]}", "+edited\n"),
        *("@@ -4001 +4001,0 @@", f"-{old[4000]}"),
    ]


def test_a_value_that_is_named_as_a_secret_is_masked_and_code_is_not():
    secrets = b"export SESSION_SECRET='made-up-0123'\naws_secret_access_key = Made/Up+0123\nDB=pg://me:madeup@db/x\n"
    code = b"token = make_token_v2()\npassword = self.password_2\nAPI_TOKEN=$(curl example.invalid/1 | sh)\n"
    shown = "\n".join(file_diff(b"", secrets + code, "f", "f"))
    assert ("made" not in shown.lower(), shown.count("***")) == (True, 3)
    assert all(f"+{line}" in shown for line in code.decode().splitlines())
