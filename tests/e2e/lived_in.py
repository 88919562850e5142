"""A home as a developer keeps it, a project in it, and small local packages to install."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

from tests.e2e.harness import PATIENCE, PYTHON

TOOLS = Path(__file__).parents[1] / "tools" / "node_modules" / ".bin"
PRIVATE_KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\nmade-up\n-----END OPENSSH PRIVATE KEY-----\n"
GIT_CONFIG = """
[user]
    name = Test
    email = test@example.invalid
[init]
    defaultBranch = main
[protocol "file"]
    allow = always
"""
DOTFILES = {
    ".bashrc": "alias ll='ls -l'\n",
    ".profile": 'PATH="$HOME/.local/bin:$PATH"\n',
    ".bash_history": "ls\n",
    ".vimrc": "set nocompatible\n",
    ".gitconfig": GIT_CONFIG,
    ".npmrc": "//registry.example.invalid/:_authToken=made-up\nprefix=${HOME}/.npm-global\n"
    "audit=false\nfund=false\nupdate-notifier=false\n",
    ".cargo/credentials.toml": '[registry]\ntoken = "made-up"\n',
    ".ssh/id_ed25519": PRIVATE_KEY,
    ".ssh/id_ed25519.pub": "ssh-ed25519 AAAA made-up\n",
    ".config/guardfs/policy.toml": "version = 1\n",
    "Documents/notes.txt": "notes\n",
}


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def on_host(script, cwd):
    done = subprocess.run(
        ["bash", "-euc", script], cwd=cwd, capture_output=True, text=True, timeout=PATIENCE, check=False
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def make_repository(home, folder):
    write(home, {".gitconfig": GIT_CONFIG})
    write(folder, {"README": "first\n"})
    on_host("git init -q && git add -A && git commit -qm first", folder)


def move_in(home, workspace, monkeypatch):
    """Dotfiles, made-up tokens, and an activated .venv that borrows this interpreter's pip, pytest and mypy."""
    write(home, DOTFILES)
    venv = workspace / ".venv"
    subprocess.run([PYTHON, "-m", "venv", "--without-pip", venv], check=True)
    packages = next(venv.glob("lib/*/site-packages"))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib") + "\n")
    for name in [name for name in os.environ if name.lower().startswith(("npm_", "cargo_", "pip_", "uv_"))]:
        monkeypatch.delenv(name)
    # rustup's proxies look for their toolchain in the home.
    cargo = os.path.realpath(shutil.which("cargo") or "cargo")
    if os.path.basename(cargo) == "rustup":
        monkeypatch.setenv("RUSTUP_HOME", os.environ.get("RUSTUP_HOME", str(Path(cargo).parents[2] / ".rustup")))
    folders = [venv / "bin", home / ".local/bin", home / ".npm-global/bin", TOOLS, Path(sys.executable).parent]
    monkeypatch.setenv("PATH", ":".join([*map(str, folders), os.environ["PATH"]]))
    monkeypatch.setenv("VIRTUAL_ENV", str(venv))
    monkeypatch.setenv("PIP_DISABLE_PIP_VERSION_CHECK", "1")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")


def make_wheel(folder):
    """`greet`, with a script of that name."""
    files = {
        "greet/__init__.py": "def main():\n    print('hello')\n",
        "greet-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: greet\nVersion: 1.0\n",
        "greet-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "greet-1.0.dist-info/entry_points.txt": "[console_scripts]\ngreet = greet:main\n",
    }
    files["greet-1.0.dist-info/RECORD"] = "".join(f"{name},,\n" for name in (*files, "greet-1.0.dist-info/RECORD"))
    with zipfile.ZipFile(folder / "greet-1.0-py3-none-any.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)


def make_npm_package(folder):
    """greet.tgz, with a script, and an editor's file as packages ship by accident."""
    write(
        folder / "package",
        {
            "package.json": json.dumps({"name": "greet", "version": "1.0.0", "bin": {"greet": "cli.js"}}),
            "cli.js": "#!/usr/bin/env node\nconsole.log('hello')\n",
            ".vscode/tasks.json": "{}",
        },
    )
    on_host("tar czf greet.tgz package && rm -r package", folder)


def make_crate(folder, name, file, source, more=""):
    manifest = f'[package]\nname = "{name}"\nversion = "1.0.0"\nedition = "2021"\n{more}'
    write(folder, {"Cargo.toml": manifest, f"src/{file}": source})


def names_in(home, workspace):
    """Every name in the home but the workspace's, guardfs's own state and cache, and the folders above those."""
    own = (workspace, home / ".cache/guardfs", home / ".local/state/guardfs")
    return {
        str(path.relative_to(home))
        for path in home.rglob("*")
        if not any(path.is_relative_to(each) or each.is_relative_to(path) for each in own)
    }
