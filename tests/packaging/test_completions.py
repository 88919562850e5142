"""Presses Tab in each real shell."""

import subprocess
import sys
from pathlib import Path

import pexpect
import pytest

GENERATOR = Path(__file__).parents[2] / "packaging/completions.py"
SHELLS = {
    "bash": ("bash --norc", "source {share}/bash-completion/completions/guardfs"),
    "zsh": ("zsh -f", "fpath=({share}/zsh/site-functions $fpath); autoload compinit; compinit -u -D"),
    "fish": ("fish --no-config", "source {share}/fish/vendor_completions.d/guardfs.fish"),
}
COMPLETED = {
    "run --profile qw": "run --profile qwen",
    "doc": "doctor",
    "run --no-e": "run --no-exec-gate",
    "run --workspace-mode ov": "run --workspace-mode overlay",
    "run --allow some": "run --allow some-folder",
    "check --policy some-fi": "check --policy some-file",
    "lang z": "lang zh",
}


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_subcommands_options_choices_and_paths(shell, scratch, workspace, monkeypatch):
    subprocess.run([sys.executable, GENERATOR, scratch / "share"], check=True, timeout=60)
    (workspace / "some-folder").mkdir()
    (workspace / "some-file").touch()
    (scratch / "guardfs").write_text('#!/bin/sh\necho "ran <$*>"\n')
    (scratch / "guardfs").chmod(0o755)
    monkeypatch.setenv("PATH", f"{scratch}:/usr/bin:/bin")
    monkeypatch.setenv("TERM", "dumb")
    command, loading = SHELLS[shell]
    with pexpect.spawn(command, cwd=workspace, encoding="utf-8", dimensions=(24, 300), timeout=40) as terminal:
        terminal.sendline(loading.format(share=scratch / "share"))
        for typed, completed in COMPLETED.items():
            terminal.sendline(f"guardfs {typed}\t")
            terminal.expect("ran <(.*?)/?>")
            assert terminal.match[1] == completed
