"""Each way to install gives a guardfs that does its job with the source gone."""

import json
import re
import shutil
import socket
import subprocess
import sys
import zipfile

import httpx2
import pytest

from guardfs import __version__
from tests.e2e.guide import follow_the_guide
from tests.e2e.harness import PATIENCE, PYTHON, wait_for

pytestmark = pytest.mark.timeout(600)
DATA_FOLDERS = ("policy", "service", "packaging/apparmor")
SCRIPT = "echo in >inside; echo out >~/approved; echo out >~/denied; git push --force; echo $?"


def succeed(*argv, **keywords):
    keywords.setdefault("stdin", subprocess.DEVNULL)
    done = subprocess.run(argv, capture_output=True, text=True, timeout=500, check=False, **keywords)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def pip_install(requirement, venv):
    succeed(PYTHON, "-m", "venv", "--without-pip", venv)
    succeed(sys.executable, "-m", "pip", "--python", venv / "bin/python", "install", "--no-compile", requirement)
    return [venv / "bin/guardfs"], venv / "bin/python"


def assert_does_its_job(guardfs, python, workspace):
    home = workspace.parent
    command = [*guardfs, "run", "--prompt", "socket", "--timeout", str(PATIENCE), "--", "sh", "-c", SCRIPT]
    with subprocess.Popen(command, cwd=workspace, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as guard:
        try:
            for path, verb in ((str(home / "approved"), "approve"), (str(home / "denied"), "deny"), (None, "deny")):
                [question] = wait_for(lambda: json.loads(succeed(*guardfs, "pending", "--json").stdout), "a question")
                assert question["path"] == path
                succeed(*guardfs, verb, question["id"])
            assert guard.communicate(timeout=PATIENCE)[0] == b"126\n"
        finally:
            guard.kill()
    assert (workspace / "inside").read_text() == "in\n"
    assert (home / "approved").read_text() == "out\n"
    assert not (home / "denied").exists()

    follow_the_guide(guardfs, python, workspace)

    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        script = f"getent hosts a.example.org; echo >/dev/tcp/127.0.0.1/{port}; sleep 2"
        command = [*guardfs, "run", "--network", "ask", "--prompt", "none", "--", "bash", "-c", script]
        done = succeed(*command, cwd=workspace)
    assert "a.example.org" in done.stdout and f"refused connect localhost:{port}" in done.stderr

    with subprocess.Popen([*guardfs, "web", "--no-open"], stdout=subprocess.PIPE, text=True) as web:
        try:
            origin, key = web.stdout.readline().strip().split("/#key=")
            assert "sh -c" in httpx2.get(f"{origin}/view/runs", headers={"X-Guardfs-Key": key}).text
            assert httpx2.get(f"{origin}/static/page.js").is_success
        finally:
            web.kill()

    succeed(*guardfs, "lang", "zh")
    assert "工作区" in succeed(*guardfs, "--help").stdout
    # These two load libraries that nothing above does.
    assert str(home / "denied") in succeed(*guardfs, "log").stdout.replace("~", str(home))
    succeed(*guardfs, "mcp", cwd=workspace)


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def test_the_wheel_made_from_the_sdist_is_whole_and_works(source, scratch, workspace):
    succeed(sys.executable, "-m", "build", "--outdir", scratch / "dist", source)
    [wheel] = (scratch / "dist").glob("*.whl")
    wanted = {f"guardfs/{name}" for name in files_in(source / "guardfs")}
    wanted |= {f"guardfs/shipped/{folder}/{name}" for folder in DATA_FOLDERS for name in files_in(source / folder)}
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == wanted
    shutil.rmtree(source)
    assert_does_its_job(*pip_install(wheel, scratch / "venv"), workspace)


def test_an_install_from_a_git_url_works(source, scratch, workspace):
    repository = source.rename(scratch / "repository")
    git = ("git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for step in (("init",), ("add", "."), ("commit", "-m", "All")):
        succeed(*git, *step)
    installed = pip_install(f"git+{repository.as_uri()}", scratch / "venv")
    shutil.rmtree(repository)
    assert_does_its_job(*installed, workspace)


def test_the_deb_works_with_nothing_but_its_dependencies(source, scratch, workspace):
    package = succeed(source / "packaging/build-deb", scratch / "dist").stdout.strip()
    shutil.rmtree(source)
    assert succeed("dpkg-deb", "--field", package, "Version").stdout.strip() == __version__
    depends = succeed("dpkg-deb", "--field", package, "Depends").stdout
    assert "libfuse3-" in depends and not re.search(r"gcc\b[^-]|-dev|pip|venv", depends)
    root = scratch / "root"
    succeed("dpkg-deb", "--extract", package, root)

    files = files_in(root / "usr")
    assert files >= {
        *(f"lib/systemd/user/guardfs{name}.service" for name in ("", "-mount@")),
        "share/guardfs/apparmor/guardfs",
        "share/bash-completion/completions/guardfs",
        "share/zsh/vendor-completions/_guardfs",
        "share/fish/vendor_completions.d/guardfs.fish",
    }
    endings = [name.rpartition(".")[2] for name in files if not name.startswith("share/doc/")]
    assert endings.count("py") == endings.count("pyc") > 0
    assert re.search(r"== bashlex .*GPL.*\s+GNU GENERAL", (root / "usr/share/doc/guardfs/copyright").read_text())

    # Only root could put it at /usr. In a user namespace, fusermount3 would lose its setuid bit.
    launcher = root / "usr/bin/guardfs"
    interpreter, flag = launcher.read_text().splitlines()[0].removeprefix("#!/").split()
    assert flag == "-I"
    assert_does_its_job([root / interpreter, flag, launcher], root / interpreter, workspace)


def test_setup_installs_shows_repeats_and_removes(source, home, workspace, monkeypatch):
    prefix = home / ".local"
    setup = (source / "packaging/setup", "--prefix", prefix)
    first = succeed(*setup)
    assert "is paused" in first.stdout and "Wrote ~/outside.txt" in first.stdout
    assert not (home / "outside.txt").exists()

    again = succeed(*setup, "--", "sh", "-c", "pwd; ! touch ~/note", cwd=workspace)
    assert "up to date" in again.stderr and again.stdout == f"{workspace}\n"

    moved = source.rename(source.with_name("moved"))
    (workspace / "trio.py").write_text("raise SystemExit('the workspace was imported')")
    monkeypatch.setenv("PYTHONPATH", str(workspace))
    assert_does_its_job([prefix / "bin/guardfs"], prefix / "lib/guardfs/bin/python", workspace)

    succeed(moved / "packaging/setup", "--prefix", prefix, "--remove")
    assert {name.split("/")[0] for name in files_in(prefix)} == {"state"}
