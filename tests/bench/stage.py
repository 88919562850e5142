"""A scratch home with a project, a tree and toolchains in it, for the benchmarks."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests import HOMES

GUARDFS = str(Path(sys.executable).with_name("guardfs"))
PYTHON = Path(sys.executable).resolve()
TESTS = Path(__file__).resolve().parents[1]
PEER_FOLDERS = [TESTS / "agents/clients/node_modules/.bin", TESTS / "bench/peer_packages/node_modules/.bin"]


@contextmanager
def scratch_home():
    """Yields the workspace, which is also the current folder."""
    with tempfile.TemporaryDirectory(dir=HOMES) as scratch:
        home, runtime = Path(scratch, "home"), Path(scratch, "run")
        (home / "proj").mkdir(parents=True)
        runtime.mkdir(mode=0o700)
        (home / ".gitconfig").write_text("[user]\nname = bench\nemail = bench@example.org\n[gc]\nauto = 0\n")
        path = ":".join([*map(str, PEER_FOLDERS), "/usr/bin", "/bin"])
        os.environ.clear()
        os.environ.update(HOME=str(home), XDG_RUNTIME_DIR=str(runtime), PATH=path, LC_ALL="C")
        os.chdir(home / "proj")
        try:
            yield home / "proj"
        finally:
            os.chdir("/")


def make_tree(root, files):
    """Files of about 2 KB, 25 to a folder, three folders deep."""
    for number in range(files):
        folder = root / str(number // 500) / str(number // 25 % 20)
        if number % 25 == 0:
            folder.mkdir(parents=True)
        (folder / f"{number}.txt").write_text(f"line {number} of some text\n" * 90)


def make_project(workspace, files):
    make_tree(workspace / "src", files)
    (workspace / "c").mkdir()
    for number in range(10):
        (workspace / f"c/f{number}.c").write_text(f'#include <stdio.h>\nint f{number}(void) {{ return puts("x"); }}\n')
    (workspace / "c/Makefile").write_text("all: $(patsubst %.c,%.o,$(wildcard *.c))\n")
    (workspace / "m.rs").write_text('fn main() { println!("x"); }\n')
    (workspace / ".gitignore").write_text("*.o\n*.rmeta\ncopies\n")
    subprocess.run("git init -q && git add . && git commit -qm start && git gc -q", shell=True, check=True)


def install_toolchains(home):
    """Copies of the machine's own, where version managers would put them."""
    library = Path(os.__file__).parent
    python = home / ".pyenv/versions/3"
    shutil.copytree(library, python / "lib" / library.name, ignore=shutil.ignore_patterns("test", "config-*"))
    (python / "bin").mkdir()
    shutil.copy(PYTHON, python / "bin/python")
    if (npm := shutil.which("npm")) and (node := shutil.which("node")):
        shutil.copytree(Path(npm).resolve().parents[1], home / ".nvm/versions/node/v/lib/npm")
        shutil.copy(node, home / ".nvm/versions/node/v/node")
    if rustc := shutil.which("rustc"):
        rust = home / ".rustup/toolchains/stable"
        shutil.copytree("/usr/lib/rustlib", rust / "lib/rustlib", ignore_dangling_symlinks=True)
        shutil.copy(rustc, rust / "rustc")
        for driver in Path("/usr/lib").glob("**/librustc_driver-*.so"):
            shutil.copy(driver, rust / "lib")
