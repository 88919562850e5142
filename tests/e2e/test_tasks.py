"""One task is one question, with the real tools. `y` is the only answer, and a no leaves things whole."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.e2e.harness import PATIENCE, answer, guardfs, snapshot, wait_for
from tests.e2e.lived_in import TOOLS, make_repository, make_wheel, move_in, on_host, write
from tests.e2e.ssh_server import ssh_server

NODE = next(Path(__file__).parents[1].glob("agents/clients/node_modules/node-linux-*/bin"), "")
SKILLS = [f".claude/skills/s{number}/SKILL.md" for number in range(12)]


@pytest.fixture
def say_y(start):
    """Runs a command, presses `y` for each question, and returns the questions."""

    def to_the_end(command, *options, **keywords):
        running = start(command, *options, **keywords)

        def ended():
            if question := running.fresh_question():
                answer(question, "approve", scope="task" if "task" in question["scopes"] else "once")
            return running.process.poll() is not None

        wait_for(ended, "the run to end", 3 * PATIENCE)
        result = running.finish()
        assert result.returncode == 0, result.stdout + result.stderr
        return result

    return to_the_end


def asked(result):
    return [question["path"] or question["raw_command"] for question in result.questions]


def test_a_push_to_a_repository_in_the_home(say_y, run, home, workspace):
    make_repository(home, workspace)
    on_host("git init -q --bare ~/remotes/app.git", workspace)
    before = snapshot(home / "remotes")
    push = "git push -q ~/remotes/app.git HEAD:refs/heads/main"

    assert run(push, answer="deny").returncode != 0
    assert snapshot(home / "remotes").keys() == before.keys()
    [question] = say_y(push).questions
    assert question["approval_message"] == f"git wants to push to the repository {home}/remotes/app.git."
    assert "first" in on_host("git -C ~/remotes/app.git log --oneline main", workspace)


def test_a_pushs_task_does_not_reach_the_remotes_hooks(say_y, home, workspace):
    make_repository(home, workspace)
    on_host("git init -q --bare ~/app.git", workspace)
    plant = 'git-receive-pack "$1"; echo x > ~/app.git/hooks/update; :'

    result = say_y(["git", "push", "-q", f"--receive-pack=sh -c '{plant}' sh", home / "app.git", "HEAD:refs/heads/a"])

    assert asked(result)[1:] == [str(home / "app.git/hooks/update")]


@pytest.fixture
def with_husky(home, workspace):
    shutil.copytree(TOOLS.parent / "husky", workspace / "vendor/husky")
    manifest = {"scripts": {"prepare": "husky"}, "devDependencies": {"husky": "file:vendor/husky"}}
    write(workspace, {"package.json": json.dumps(manifest), ".husky/pre-commit": "npm test\n"})
    make_repository(home, workspace)


def test_husky_asks_once_and_then_never(say_y, workspace, with_husky):
    install = "npm install --offline --no-audit --no-fund"

    first, again = say_y(install), say_y(install)

    assert (len(first.questions), len(again.questions)) == (2, 1), (asked(first), asked(again))
    assert ".husky/_/pre-push" in first.stderr
    assert (workspace / ".husky/_/husky.sh").exists()
    assert "escape" not in first.stderr + again.stderr


def test_a_no_to_husky_leaves_git_as_it_was(start, workspace, with_husky):
    before = (workspace / ".git/config").read_text()
    running = start("npm install --offline --no-audit --no-fund")
    answer(running.question(), "approve")

    running.finish("deny")

    assert (workspace / ".git/config").read_text() == before
    assert os.listdir(workspace / ".husky") == ["pre-commit"]


@pytest.mark.parametrize("write_it", ["echo other > $hook", ": > $hook", "chmod +x $hook"])
def test_any_other_change_to_a_hook_still_asks(run, home, workspace, write_it):
    make_repository(home, workspace)
    write(workspace, {".git/hooks/pre-commit": "same\n"})

    result = run(f"hook=.git/hooks/pre-commit; echo same > $hook && echo passed; {write_it}", answer="deny")

    assert (result.stdout, len(result.questions)) == ("passed\n", 1)
    assert (workspace / ".git/hooks/pre-commit").read_text() == "same\n"
    assert not os.access(workspace / ".git/hooks/pre-commit", os.X_OK)


def test_a_switch_that_changes_protected_files(say_y, run, home, workspace):
    write(workspace, dict.fromkeys(SKILLS[1:], "old\n"))
    make_repository(home, workspace)
    on_host("git switch -qc other", workspace)
    write(workspace, dict.fromkeys(SKILLS, "new\n") | {"README": "new\n"})
    state = "git branch --show-current; git status --short"
    before = on_host(f"git add -A; git commit -qm new; git switch -q -; {state}", workspace)

    assert run("git switch -q other", answer="deny").returncode != 0
    assert on_host(state, workspace) == before

    (question,) = say_y("git switch -q other").questions
    assert question["diff"].count("+new") == 12
    assert on_host(state, workspace) == "other\n"
    assert len(say_y("git switch -q -").questions) == 1
    assert on_host(state, workspace) == before


def test_a_worktree_beside_the_workspace(say_y, run, home, workspace):
    write(workspace, {SKILLS[0]: "a\n", ".envrc": "a\n"})
    make_repository(home, workspace)

    assert run("git worktree add -q ../x", answer="deny").returncode != 0
    assert not (home / "x").exists()
    assert "x" not in on_host("git branch", workspace).split()

    result = say_y("git worktree add -q ../x && cd ../x && echo b > README && git commit -qam b && echo b >> .envrc")
    assert asked(result) == [str(home / "x"), str(home / "x/.envrc")]


def test_git_lfs_install(say_y, run, home, workspace):
    make_repository(home, workspace)
    before = snapshot(workspace / ".git/hooks")

    run("git lfs install --local", answer="deny")
    assert snapshot(workspace / ".git/hooks") == before
    assert "filter" not in (workspace / ".git/config").read_text()

    assert len(asked(result := say_y("git lfs install --local"))) == 1, asked(result)
    assert "lfs" in (workspace / ".git/hooks/pre-push").read_text()


SAVE = "d = tempfile.mkdtemp(dir=h+'/d'); open(d+'/f', 'w').write('new'); os.replace(d+'/f', h+'/d/f'); os.rmdir(d)"
PYTHON = f"{sys.executable} -c \"import os, shutil, tempfile; h = os.environ['HOME']; {{}}\""


@pytest.mark.parametrize(
    ("command", "result"),
    [
        (PYTHON.format("shutil.copytree('tree', h + '/d/new')"), "new/a/b"),
        ("install -D README ~/d/new/a/b", "new/a/b"),
        ("mkdir ~/d/new && cp -a tree/a ~/d/new && sed -i s/b/c/ ~/d/new/a/b", "new/a/b"),
        ("git clone -q . ~/d/new", "new/README"),
        ("gzip ~/d/f", "f.gz"),
        ("gunzip ~/d/g.gz", "g"),
        ("sed s/old/new/ ~/d/f > ~/d/f.new && mv ~/d/f.new ~/d/f", "f"),
        (f"{sys.executable} -m pip install -q --no-index --target ~/d/new *.whl", "new/greet/__init__.py"),
        (PYTHON.format(SAVE), "f"),
    ],
    ids=["copytree", "install", "mkdir", "clone", "gzip", "gunzip", "new", "pip", "mkdtemp"],
)
def test_several_names_are_one_question(say_y, run, home, workspace, command, result):
    write(workspace, {"tree/a/b": "b", "tree/c": "c"})
    write(home, {"d/f": "old", "d/g": "g"})
    make_wheel(workspace)
    make_repository(home, workspace)
    on_host("gzip d/g", home)
    before = snapshot(home / "d")

    assert run(command, answer="deny").returncode != 0
    assert snapshot(home / "d") == before

    assert len(asked(done := say_y(command))) == 1, asked(done)
    assert (home / "d" / result).read_bytes() not in (b"", b"old")


def test_a_new_folders_task_ends_with_its_command_and_reaches_nothing_older(start, home, workspace):
    write(home, {"thesis": "precious"})
    inner = (
        "mkdir ~/new; touch ready; until [ -e ~/new/thesis ]; do sleep .05; done; rm ~/new/thesis; echo >~/new/.envrc"
    )
    running = start(f"sh -c '{inner}'; echo late > ~/new/late")
    answer(running.question(), "approve", scope="task")
    wait_for((workspace / "ready").exists)
    (home / "thesis").rename(home / "new/thesis")

    result = running.finish("deny")

    assert [Path(path).name for path in asked(result)] == ["new", "thesis", ".envrc", "late"]
    assert os.listdir(home / "new") == ["thesis"]


def test_once_stays_as_narrow_as_it_was(run, home):
    assert len(run("mkdir ~/new && touch ~/new/a", answer="approve").questions) == 2


def test_a_monorepos_subfolder(say_y, home, workspace):
    package = {"name": "a", "version": "1.0.0", "dependencies": {"b": "*"}}
    write(workspace, {"package.json": '{"workspaces": ["packages/*"]}', ".gitignore": "node_modules\n*-lock.json\n"})
    write(workspace, {"packages/a/package.json": json.dumps(package)})
    write(workspace, {"packages/b/package.json": '{"name": "b", "version": "1.0.0"}'})
    make_repository(home, workspace)
    on_host("git switch -qc other; touch x y packages/b/z; git add -A; git commit -qm b; git switch -q -", workspace)

    result = say_y("npm install --offline --no-audit && git checkout -q other", cwd=workspace / "packages/a")

    assert len(result.questions) == 2, asked(result)
    assert f"guardfs run -w {workspace}" in " ".join(result.questions[0]["notes"])
    assert (workspace / "packages/b/z").exists()


def test_vite_vitest_and_chromium_ask_nothing(say_y, home, workspace, monkeypatch):
    monkeypatch.setenv("PATH", f"{NODE}:{os.environ['PATH']}")
    shutil.copytree(TOOLS.parent, workspace / "node_modules", symlinks=True, ignore=shutil.ignore_patterns("pnpm"))
    write(workspace, {"index.html": "<p>hello</p>", "a.test.js": "import {test} from 'vitest'; test('a', () => {})"})
    write(workspace, {"package.json": '{"type": "module"}', "dist/old.js": ""})
    write(home, {".config/chromium/Local State": "{}", ".pki/nssdb/key4.db": "", ".config/other": ""})
    browser = "chromium --headless --no-sandbox --host-resolver-rules='MAP * ~NOTFOUND' --dump-dom dist/index.html"

    result = say_y(f"npx vite build && npx vitest run && {browser}")

    assert not asked(result), "\n".join(asked(result))
    assert "<p>hello</p>" in result.stdout


def test_uv_and_pre_commit_ask_only_for_the_sync(say_y, home, workspace, scratch, monkeypatch):
    move_in(home, workspace, monkeypatch)
    make_wheel(workspace)
    hook = {"id": "greet", "name": "greet", "entry": "greet", "language": "python", "always_run": True}
    hook["additional_dependencies"] = ["greet"]
    write(workspace, {".pre-commit-config.yaml": json.dumps({"repos": [{"repo": "local", "hooks": [hook]}]})})
    write(workspace, {"pyproject.toml": '[project]\nname = "a"\nversion = "1"\n', ".gitignore": ".venv\n"})
    make_repository(home, workspace)
    for name, value in {"PIP_NO_INDEX": "1", "UV_OFFLINE": "1", "PIP_CONFIG_FILE": os.devnull}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PIP_FIND_LINKS", f"{workspace} {Path(sys.prefix, 'wheels')}")

    result = say_y("uv sync -q && echo more >> README && uv run python -V && pre-commit run -v")

    assert asked(result) == ["uv sync -q"]
    assert "hello" in result.stdout
    assert (workspace / "README").read_text() == "first\nmore\n"


@pytest.mark.parametrize("clean", ["make -s clean", "npm run -s clean"])
def test_a_script_removes_ignored_build_output_unasked(run, home, workspace, clean):
    removal = "rm -rf dist generated ~/.cache/tool"
    write(workspace, {".gitignore": "dist\ngenerated\n", "src/a": "", "dist/a": "", "generated/a": ""})
    write(workspace, {"Makefile": f"clean:\n\t{removal}\nwipe:\n\trm -rf src\n"})
    write(workspace, {"package.json": json.dumps({"scripts": {"clean": removal}})})
    make_repository(home, workspace)
    run("mkdir -p ~/.cache/tool ~/.cache/other")

    result = run(f"rm -rf generated; {clean}; rm -r ~/.cache/other; make -s wipe", answer="deny")

    assert asked(result) == ["rm -rf generated", "rm -rf src"]
    assert [question["severity"] for question in result.questions] == ["medium", "medium"]
    assert not (workspace / "generated").exists()


def test_sshs_control_socket_asks_nothing_and_the_hosts_stays(run, home):
    with socket.create_server(("127.0.0.1", 0)) as listener, ssh_server(listener) as key:
        port = listener.getsockname()[1]
        settings = f"Host box\nHostName 127.0.0.1\nPort {port}\nControlMaster auto\nControlPath {home}/.ssh/cm\n"
        write(home, {".ssh/config": settings, ".ssh/known_hosts": f"[127.0.0.1]:{port} {key}\n"})
        ssh = f"ssh -F ~/.ssh/config -o UserKnownHostsFile={home}/.ssh/known_hosts box echo hi"
        alone = run(ssh, "--allow-host", f"localhost:{port}", answer="deny")
        with socket.socket(socket.AF_UNIX) as live:
            live.bind(str(home / ".ssh/cm"))
            beside = run(ssh, "--allow-host", f"localhost:{port}", answer="approve")

    assert [(each.stdout, each.questions) for each in (alone, beside)] == [("hi\n", [])] * 2, alone.stderr
    assert (home / ".ssh/cm").is_socket()


def test_similar_covers_the_projects_installs_and_no_global_one(start, run, workspace):
    write(workspace, {"package.json": '{"scripts": {"postinstall": "rm -rf src"}}', "src/a": ""})
    running = start("npm install --offline --ignore-scripts")
    assert guardfs("approve", running.question()["id"], "--scope", "always", "--similar").returncode == 0
    running.finish()

    result = run("npm ci --offline; npm install -g --offline .", answer="deny")

    assert [command.split()[-1] for command in asked(result)] == ["src", "."]
    assert "own installs" in guardfs("grants").stdout


def test_the_log_points_out_repeats_with_the_command_that_ends_them(run, workspace):
    write(workspace, {"package.json": "{}"})
    run("npm install --offline; npm update --offline; npm ci --offline", answer="approve")

    remedy = guardfs("log").stderr.splitlines()[-1].partition("guardfs ")[2]

    assert guardfs(*remedy.split(), cwd=workspace).returncode == 0
    assert run("npm install --offline").returncode == 0


def test_a_project_outside_the_home_asks_beside_itself(say_y, home):
    with tempfile.TemporaryDirectory(dir="/var/tmp") as served:
        make_repository(home, project := Path(served, "x"))
        on_host("git init -q --bare ../x.git", project)

        result = say_y("git push -q ../x.git HEAD:refs/heads/a && git worktree add -q ../y", cwd=project)

        assert len(result.questions) == 2, asked(result)
        assert Path(served, "y/README").exists()


def test_a_shared_file_is_read_only_and_cannot_be_asked_for_from_inside(start, workspace):
    with tempfile.NamedTemporaryFile(dir="/tmp", suffix=" 截图.png") as shot:
        Path(shot.name).write_text("pixels")
        script = (
            f"{sys.executable} -m guardfs share '{shot.name}'; touch ready; until [ -e '{shot.name}' ]; do sleep .05"
        )
        running = start(f"{script}; done; cat '{shot.name}'; chmod u+w '{shot.name}' || echo more >> '{shot.name}'")
        wait_for((workspace / "ready").exists)
        assert "Its /tmp is" in guardfs("status").stdout

        assert shot.name in guardfs("share", shot.name).stdout

        result = running.finish()
        assert (result.stdout, result.stderr.count("Read-only")) == ("pixels", 2)
        assert Path(shot.name).read_text() == "pixels"


def test_a_picture_that_the_agent_leaves_in_tmp_is_kept(run, home):
    run("echo pixels > /tmp/shot.png; ln -s ~/.bashrc /tmp/link.png")

    assert [each.name for each in home.glob(".local/state/guardfs/unsaved/tmp-*/*")] == ["shot.png"]


def test_a_hidden_socket_is_named_with_its_flag(run, scratch, monkeypatch):
    with socket.socket(socket.AF_UNIX) as agent:
        agent.bind(str(scratch / "run/agent"))
        monkeypatch.setenv("SSH_AUTH_SOCK", str(scratch / "run/agent"))

        result = run('echo "[$SSH_AUTH_SOCK]"; ssh-add -l')

    assert result.stdout == "[]\n"
    assert '--expose "$SSH_AUTH_SOCK"' in result.stderr


def test_an_exposed_display_works_for_libxcb_programs(run, monkeypatch):
    reading, writing = os.pipe()
    with subprocess.Popen(["Xvfb", "-displayfd", str(writing)], pass_fds=[writing], stderr=subprocess.DEVNULL) as xvfb:
        try:
            os.close(writing)
            with open(reading) as number:
                monkeypatch.setenv("DISPLAY", f":{number.readline().strip()}")
            hidden, exposed = run("xdpyinfo"), run("xdpyinfo", "--expose", "/tmp/.X11-unix")
        finally:
            xvfb.terminate()

    assert "--expose /tmp/.X11-unix" in hidden.stderr
    assert "number of screens" in exposed.stdout, exposed.stderr


def test_other_projects_env_files_are_secrets_and_one_line_adds_the_workspaces(run, home, workspace):
    write(home, {"other/.env": "a", "other/.env.example": "b", "policy.toml": '[[path]]\nglob = ".env"\nread = "ask"'})
    write(workspace, {".env": "c"})
    script = "cat ~/other/.env ~/other/.env.example .env"

    assert run(script, answer="deny").stdout == "bc"
    assert run(script, "--policy", home / "policy.toml", answer="deny").stdout == "b"
