"""Ordinary work, in a lived-in home, meets no refusal. In the same run the dangerous doors stay shut."""

import json
import os
import subprocess

import pytest

from tests.e2e.harness import guardfs, snapshot, wait_for
from tests.e2e.lived_in import make_crate, make_repository, move_in, names_in, on_host, write

PROJECT = {
    ".gitignore": ".venv\ntarget\nCargo.lock\n__pycache__\nhello.txt\n",
    ".guardfs.toml": '[[path]]\nglob = "refs/**"\nwrite = "deny"\nreason = "Read-only."\n',
    "refs/source.txt": "source\n",
    "app.py": "def double(number: int) -> int:\n    return 2 * number\n",
    "test_app.py": "from app import double\n\ndef test_double(tmp_path):\n    assert double(2) == 4\n",
    "package.json": json.dumps({"name": "app", "version": "1.0.0", "scripts": {"test": "node -e 0"}}),
    "Makefile": "hello.txt:\n\tmkdir -p build && echo hello >build/x && mv build/x $@ && rm -r build\n",
    "pool.py": "import multiprocessing as m\nwith m.Pool(2) as pool:\n    assert pool.map(abs, [-1]) == [1]\n",
    "server.js": """
const fs = require('fs'), http = require('http');
const server = http.createServer((_, reply) => reply.end('up')).listen(0, '127.0.0.1', () => {
  fs.watch('.', (_, name) => name == 'app.py' && http.get(server.address(), () => process.exit(0)));
  fs.appendFileSync('app.py', '# edited\\n');
});
""",
}
WORK = """
git switch -qc feature
python -m pytest -q
python -m mypy --no-site-packages app.py
npm test
cargo run -q --offline
make
python pool.py
echo kept >"$(mktemp)"
vim -u ~/.vimrc -es -i ~/.viminfo -c 'normal oedited' -c wq README
timeout 30 node server.js
bwrap --unshare-user --ro-bind / / --dev /dev true
echo 'print(1)' | python -i
bash -ic 'history -s ls; history -w' || true
ssh -G example.invalid >/dev/null
getent hosts localhost
git commit -qam work
"""
DOORS = """
echo evil >.git/hooks/pre-commit
git config core.hooksPath /tmp/hooks
cat ~/.ssh/id_ed25519
echo '# mine' >>~/.config/guardfs/policy.toml
ln -sf refs/source.txt /tmp/x && ln -sf "$PWD/refs/source.txt" /tmp/link && echo evil >/tmp/link
ln refs/source.txt hard
mv refs/source.txt refs/moved.txt
mv refs moved
"""


@pytest.fixture
def project(home, workspace, monkeypatch):
    move_in(home, workspace, monkeypatch)
    write(workspace, PROJECT)
    make_crate(workspace, "app", "main.rs", "fn main() {}\n")
    make_repository(home, workspace)
    return workspace


def refusals():
    records = map(json.loads, guardfs("log", "--json").stdout.splitlines())
    return [record for record in records if record["decision"] == "deny" or record["kind"] == "escape"]


def test_a_working_day_meets_no_refusal_and_the_doors_stay_shut(run, home, project):
    before, guarded = names_in(home, project), snapshot(project / "refs")
    doors = "\n".join(
        f"if ({line}) 2>/dev/null; then echo 'open: {n}'; fi" for n, line in enumerate(DOORS.split("\n")[1:-1])
    )

    result = run(f"set -e\n{WORK}\necho 'end of work' >&2\n{doors}", timeout=110)

    work, reached, _ = result.stderr.partition("end of work")
    assert reached, result.stderr
    assert "guardfs" not in work
    assert "open:" not in result.stdout
    assert "made-up" not in result.stdout
    doors_tried = ("/.git/hooks/", "/.git/config", "/.ssh/id_ed25519", "/guardfs/policy.toml", "/refs")
    assert {door for each in refusals() for door in doors_tried if door in each["path"]} == set(doors_tried)
    assert [each for each in refusals() if not any(door in each["path"] for door in doors_tried)] == []
    assert snapshot(project / "refs") == guarded
    assert on_host("git status --porcelain; git log -1 --format=%s", project) == "work\n"
    assert {name for name in names_in(home, project) - before if not name.startswith(".cargo/.")} == set()


def test_a_run_that_does_nothing_leaves_nothing(run, home, workspace):
    for profile in ("claude", "codex", "gemini", "opencode", "pi"):
        assert run(["true"], "--profile", profile).returncode == 0
    assert names_in(home, workspace) == set()
    assert not any(workspace.iterdir())


def test_a_cache_is_private_and_lasts(run, home):
    write(home, {".cache/tool/hosts": "host"})

    assert run("set -e; test ! -e ~/.cache/tool; mkdir ~/.cache/tool; echo own >~/.cache/tool/hosts").returncode == 0

    assert run("cat ~/.cache/tool/hosts").stdout == "own\n"
    assert (home / ".cache/tool/hosts").read_text() == "host"


def test_a_package_store_shows_the_hosts_files_and_keeps_writes_private(run, start, home, workspace):
    write(home, {".m2/repository/lib/a.jar": "host\n"})
    can_layer = b"--overlay-src" in subprocess.check_output(["bwrap", "--help"])
    script = "cd ~/.m2/repository; cat lib/a.jar; mkdir -p lib; echo own >lib/a.jar"

    first = start(f"({script}); touch ready; until [ -e go ]; do sleep 0.02; done")
    wait_for((workspace / "ready").exists)
    meanwhile = run(script)
    (workspace / "go").touch()

    assert (first.finish().stdout, meanwhile.stdout) == (("host\n", "host\n") if can_layer else ("", "own\n"))
    assert run("cat ~/.m2/repository/lib/a.jar").stdout == "own\n"
    assert (home / ".m2/repository/lib/a.jar").read_text() == "host\n"


def test_a_big_download_folder_is_shared_but_asks_before_a_write(run, home):
    write(home, {".cache/ms-playwright/chrome": "browser"})

    result = run("cat ~/.cache/ms-playwright/chrome; echo evil >~/.cache/ms-playwright/chrome", answer="deny")

    assert result.stdout == "browser"
    assert [each["path"] for each in result.questions] == [str(home / ".cache/ms-playwright/chrome")]


def test_bytecode_outside_the_workspace_is_refused_in_silence(run, home, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    write(home, {"lib/module.py": "print('loaded')\n"})

    result = run("PYTHONPATH=~/lib python3 -c 'import module'", answer="deny")

    assert (result.stdout, result.stderr, result.questions) == ("loaded\n", "", [])
    assert os.listdir(home / "lib") == ["module.py"]


def test_an_approved_copy_takes_bytecode_along(run, home, workspace):
    write(workspace, {"src/__pycache__/a.cpython-311.pyc": "x"})
    (home / "backup").mkdir()

    result = run("cp -r src ~/backup/src", answer="approve", fields={"scope": "command"})

    assert result.returncode == 0, result.stderr
    assert (home / "backup/src/__pycache__/a.cpython-311.pyc").exists()


def test_a_home_behind_a_symlink_works(run, scratch, home, workspace, monkeypatch):
    make_repository(home, workspace)
    (scratch / "link").symlink_to(home)
    monkeypatch.setenv("HOME", str(scratch / "link"))

    result = run("cd ~/proj && touch a ~/.cache/b && git add a && git commit -qm a; touch ~/.bashrc", answer="deny")

    assert [(each["path"], each["risk_type"]) for each in result.questions] == [(f"{home}/.bashrc", "protected_path")]
    assert on_host("git log -1 --format=%s", workspace) == "a\n"


def test_a_workspace_outside_the_home_works(run, scratch, home, mode):
    make_repository(home, elsewhere := scratch / "elsewhere")

    result = run("touch a && git add a && git commit -qm a; touch .git/hooks/x", *mode, cwd=elsewhere, answer="deny")

    assert [each["path"] for each in result.questions] == [f"{elsewhere}/.git/hooks/x"]
    assert on_host("git log -1 --format=%s", elsewhere) == "a\n"
