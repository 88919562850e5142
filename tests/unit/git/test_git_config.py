"""The reader of git's settings, against git itself."""

import random
import subprocess

import pytest

from guardfs.core.policy.contents import is_harmless
from guardfs.core.policy.loading import load_policy
from guardfs.git.config import GitConfigError, parse_git_config

HEADERS = ["[core]", "[Core]", '[remote "O r"]', '[a "b\\"c"]', "[a.B]", '[a ""]', "[core] "]
SETTINGS = ["k=v", "\tKey = a b ", "flag", 'k = "a;b" # c', "k = a\\\n b", "k = \\t\\n", "k =", "; x", "# x \\"]
NOISE = ['"', "\\", "\n", "\r", "\r\n", "[", "]", "#", ";", "=", " ", "\t", "é", "\ufeff", "hooksPath"]


def as_git_reads(raw, folder):
    (folder / "config").write_bytes(raw)
    done = subprocess.run(["git", "config", "-zl", "-f", folder / "config"], capture_output=True, check=False)
    return None if done.returncode else done.stdout.decode().split("\0")[:-1]


def as_listed(entry):
    name = ".".join(part for part in (entry.section or None, entry.subsection, entry.key) if part is not None)
    return name if entry.value is None else f"{name}\n{entry.value}"


def test_whatever_is_accepted_is_read_as_git_reads_it(scratch):
    chance, compared = random.Random(3), 0
    for _ in range(600):
        text = "\n".join([chance.choice(HEADERS), *chance.choices(HEADERS + SETTINGS * 2, k=4)])
        for _ in range(chance.randint(0, 2)):
            position = chance.randrange(len(text) + 1)
            text = text[:position] + chance.choice(NOISE) + text[position:]
        try:
            ours = [as_listed(entry) for entry in parse_git_config(text.encode())]
        except GitConfigError:
            continue
        theirs = as_git_reads(text.encode(), scratch)
        assert theirs is not None, text
        # Git's versions differ on whether a tab inside a value becomes a space.
        assert [each.replace("\t", " ") for each in ours] == [each.replace("\t", " ") for each in theirs], text
        compared += 1
    assert compared > 300


@pytest.mark.parametrize(
    ("added", "harmless"),
    [
        ('[branch "a"]\nremote = origin\nmerge = refs/heads/a', True),
        ('[remote "o"]\nurl = git@example.invalid:a/b.git', True),
        ('[remote "o"]\r\nurl = https://example.invalid/a\r\n', True),
        ('[submodule "s"]\nupdate = rebase', True),
        ('[submodule "s"]\nupdate = !sh', False),
        ('[remote "o"]\nurl = ext::sh', False),
        ('[remote "o"]\nurl = ssh://-oProxyCommand=x/a', False),
        ('[remote "o"]\nuploadpack = sh', False),
        ('[branch "a"]\nremote = ext::sh', False),
        ("[CORE]HOOKSPATH=/tmp", False),
        ("[user]\nname = a # \\\n[core]\nfsmonitor = x", False),
        ("[core]\nworktree = ../..", False),
        ('[includeIf "gitdir:/"]\npath = x', False),
        ("[receive]\ndenyCurrentBranch = ignore\n[uploadpack]\nallowFilter = true", True),
        ("[receive]\ndenyCurrentBranch = updateInstead", False),
        ("[unknown]\nkey = 1", False),
        ("[user]\nname = a\r[core]", False),
    ],
)
def test_which_additions_pass(workspace, added, harmless):
    old = b"[alias]\nmine = !true\n"
    policy = load_policy([str(workspace)])

    assert is_harmless("git-config", policy, f"{workspace}/.git/config", old, old + added.encode()) == harmless
