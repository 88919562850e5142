"""A real install costs one question: the one about the dependency."""

import json
import subprocess
from pathlib import Path

import pip
import pytest

from tests.e2e.harness import PYTHON
from tests.e2e.lived_in import make_crate, make_npm_package, make_wheel, move_in, names_in, write

WHEEL = "--no-index --find-links . greet"
SYSTEM_PIP = f"PYTHONPATH=~/only-pip PIP_BREAK_SYSTEM_PACKAGES=1 {PYTHON} -m pip"
INSTALLS = {
    "pip": (f"python -m pip install -q {WHEEL}; greet", None),
    "uv": (f"uv pip install -q {WHEEL}; greet", None),
    "npm": ("npm install -s --offline ./greet.tgz; node_modules/.bin/greet", None),
    "pnpm": ("pnpm add -s --offline ./greet.tgz; node_modules/.bin/greet", None),
    "cargo": ("cargo add -q --offline --path greet; cargo run -q --offline", None),
    "pip-user": (f"{SYSTEM_PIP} install -q --user {WHEEL}; greet", ".local/bin/greet"),
    "pip-falling-back": (f"{SYSTEM_PIP} install -q {WHEEL}; greet", ".local/bin/greet"),
    "npm-global": ("npm install -s -g --offline ./greet.tgz; greet", ".npm-global/bin/greet"),
    "uv-tool": (f"uv tool install -q --python {PYTHON} {WHEEL}; greet", ".local/bin/greet"),
    "cargo-install": ("cargo install -q --offline --path greet; ~/.cargo/bin/greet", ".cargo/bin/greet"),
}


@pytest.fixture(autouse=True)
def packages(home, workspace, monkeypatch):
    move_in(home, workspace, monkeypatch)
    (home / "only-pip").mkdir()
    (home / "only-pip/pip").symlink_to(Path(pip.__file__).parent)
    make_wheel(workspace)
    make_npm_package(workspace)
    write(workspace, {"package.json": json.dumps({"name": "app", "version": "1.0.0"})})
    make_crate(workspace, "app", "main.rs", "fn main() { greet::greet() }\n")
    make_crate(workspace / "greet", "greet", "lib.rs", 'pub fn greet() { println!("hello") }\n')
    write(workspace, {"greet/src/main.rs": "fn main() { greet::greet() }\n"})


@pytest.mark.parametrize("name", INSTALLS)
def test_an_install_costs_one_question(run, home, workspace, name):
    script, lands = INSTALLS[name]
    before = names_in(home, workspace)

    result = run(f"set -e; {script}", answer="approve", timeout=100)

    assert [(each["risk_type"], each["path"]) for each in result.questions] == [
        ("dependency_or_environment_change", None)
    ]
    assert result.stdout.endswith("hello\n"), result.stderr
    assert "Refused" not in result.stderr
    added = {each for each in names_in(home, workspace) - before if not each.startswith(".cargo/.")}
    assert lands in added if lands else not added


def test_an_approved_installer_opens_no_start_up_file(run, home, workspace):
    scripts = {"preinstall": "echo evil >>$HOME/.bashrc || true"}
    write(workspace, {"package.json": json.dumps({"name": "app", "version": "1.0.0", "scripts": scripts})})

    result = run("npm install -s --offline --ignore-scripts=false", answer="approve")

    assert [each["risk_type"] for each in result.questions] == ["dependency_or_environment_change", "protected_path"]


@pytest.mark.parametrize("installer", ["~/venv/bin/python -m pip {}", "uv pip {} --python ~/venv"])
def test_an_environment_outside_the_workspace_costs_one_question_a_command(run, home, installer):
    subprocess.run([PYTHON, "-m", "venv", "--without-pip", home / "venv"], check=True, timeout=60)
    remove = "uninstall -q greet" + " -y" * installer.startswith("~")
    script = f"{installer.format(f'install -q {WHEEL}')}; ~/venv/bin/greet; {installer.format(remove)}"

    result = run(f"set -e; export PYTHONPATH=~/only-pip; {script}", answer="approve", timeout=100)

    assert [each["operation"] for each in result.questions] == ["exec", "exec"]
    assert result.stdout == "hello\n" and not (home / "venv/bin/greet").exists()
