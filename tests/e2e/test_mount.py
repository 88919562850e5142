"""`guardfs mount`, with a bubblewrap sandbox that it did not start."""

import errno
import os
import signal
import subprocess
from contextlib import ExitStack, closing
from pathlib import Path

import psutil
import pytest

from guardfs.base import client
from guardfs.cli.main import main
from tests.e2e.harness import GUARDFS, PATIENCE, PYTHON, answer, guardfs, pending, wait_for
from tests.e2e.service_helpers import Service, log_rows
from tests.e2e.terminals import Pty


def is_mounted(folder):
    return any(mount.mountpoint == str(folder) for mount in psutil.disk_partitions(all=True))


@pytest.fixture
def mountpoint(scratch):
    folder = scratch / "the mount 挂载"
    folder.mkdir()
    return folder


@pytest.fixture
def mount(home, workspace, scratch, mountpoint):
    with ExitStack() as stack:

        def begin(*options, source=home, at=mountpoint, prompt="socket"):
            return stack.enter_context(closing(Service("mount", source, at, "--prompt", prompt, *options, cwd=scratch)))

        yield begin
    wait_for(lambda: str(scratch) not in Path("/proc/mounts").read_text(), "the mounts to go")
    wait_for(lambda: not list(home.glob(".cache/guardfs/runs/*")), "the janitors to finish")


@pytest.fixture
def consumer(home, mountpoint, mount):
    """The recipe of docs/service.md."""
    started = []

    def begin(script):
        system = ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/run", "--tmpfs", "/tmp"]
        system += ["--tmpfs", os.environ["XDG_RUNTIME_DIR"]]  # a user's lies in /run
        isolation = ["--unshare-pid", "--unshare-ipc", "--new-session", "--die-with-parent"]
        argv = ["bwrap", *isolation, *system, "--bind", mountpoint, home, "--chdir", home, "bash", "-c", script]
        started.append(subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True))
        return started[-1]

    yield begin
    for process in started:
        process.kill()
        process.communicate(timeout=PATIENCE)


def output(process):
    return process.communicate(timeout=PATIENCE)[0]


def test_a_sandbox_writes_its_workspace_freely_and_asks_once_for_the_rest(mount, consumer, home, workspace):
    (home / "notes").write_text("old\n")
    guard = mount("-w", "proj")

    process = consumer("mkdir proj/src && echo code >proj/src/a && sed -i s/old/new/ notes && echo resumed")
    (question,) = wait_for(pending)
    assert (workspace / "src/a").read_text() == "code\n"
    assert (home / "notes").read_text() == "old\n"
    assert question["path"] == str(home / "notes")
    assert question["raw_command"].startswith("sed")
    answer(question, "approve")

    assert output(process) == "resumed\n"
    assert (home / "notes").read_text() == "new\n"
    assert guard.stop() == 0
    assert len(log_rows(session=question["session"], event="answered")) == 1
    assert guardfs("undo", "--yes").returncode == 0
    assert (home / "notes").read_text() == "old\n"


def test_with_no_workspace_every_write_is_guarded_and_so_is_guardfs_itself(mount, consumer, home, workspace):
    mount(prompt="none")

    told = output(consumer("touch proj/a; mkdir .cache/uv; ls .local/state/guardfs; ls $XDG_RUNTIME_DIR/guardfs"))

    assert told.count("Permission denied") == 3
    assert "No such file" in told
    assert not list(workspace.iterdir())
    assert not (home / ".cache/uv").exists()


def test_a_policy_holds_for_a_source_outside_the_home_and_a_mount_point_in_it(mount, home, scratch):
    (scratch / "data/job/refs").mkdir(parents=True)
    (home / "view").mkdir()
    (scratch / "rules.toml").write_text('[[path]]\nglob = "refs/**"\nwrite = "deny"\n')
    guard = mount("-w", "data/job", "--policy", "rules.toml", source="data", at=home / "view", prompt="none")

    (home / "view/job/result").write_text("x")
    for refused in ("job/refs/a", "elsewhere"):
        with pytest.raises(PermissionError):
            (home / "view" / refused).write_text("x")

    assert sorted(path.name for path in (scratch / "data").rglob("*")) == ["job", "refs", "result"]
    assert guard.stop() == 0
    assert "escape" not in guard.stderr


def test_a_process_that_lives_in_the_mount_does_not_hang_its_guard(mount, home, workspace, mountpoint):
    (home / ".ssh").mkdir()
    (home / ".ssh/id_ed25519").write_text("key")
    (workspace / "ssh").write_bytes(Path("/bin/cat").read_bytes())
    (workspace / "ssh").chmod(0o755)
    mount("-w", workspace, prompt="none")

    script = "./ssh ../.ssh/id_ed25519 2>errors"
    done = subprocess.run(["sh", "-c", f'cd "$0/proj" && {script}', mountpoint], timeout=PATIENCE, check=False)

    assert done.returncode == 1
    assert "Permission denied" in (workspace / "errors").read_text()


@pytest.mark.parametrize(
    "script",
    [
        'mkdir tree && echo "gitdir: $PWD/.git/worktrees/tree" >tree/.git',
        'ln -s "$PWD" here && git config core.worktree ../here',
        'ln -s "$PWD/file" link && mv -T link ../.npmrc; mv -T ../.yarnrc.yml link',
        "echo 1 >new && mv new ../linked",
    ],
    ids=["git file", "git setting", "secret", "diff"],
)
def test_a_path_that_leads_back_into_the_mount_does_not_hang_its_guard(mount, home, workspace, mountpoint, script):
    subprocess.run(["git", "init", "-q", workspace], check=True)
    (workspace / "file").write_text("x")
    for name in ("linked", ".yarnrc.yml"):
        (home / name).symlink_to(mountpoint / "proj/file")
    guard = mount("-w", workspace, "--timeout", "0.1")

    process = subprocess.Popen(["sh", "-c", f'cd "$0/proj" && {script}', mountpoint], stderr=subprocess.DEVNULL)

    assert process.wait(PATIENCE / 4) != 0
    assert guard.stop() == 0


def test_it_asks_on_its_terminal(mount, consumer, home, scratch, mountpoint):
    with closing(Pty([GUARDFS, "mount", home, mountpoint], scratch)) as terminal:
        terminal.expect("Guarding")
        process = consumer("mkdir made && echo resumed")

        terminal.answer("y")

        assert output(process) == "resumed\n"
        terminal.send("\x03")
        assert terminal.finish() == 0
        assert terminal.modes() == terminal.first_modes


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_refuses_what_waits_and_unmounts(mount, consumer, home, scratch, mountpoint, number):
    guard = mount("--ask-socket", "ask")
    assert client.request(str(scratch / "ask"), {"type": "status"})["mountpoint"] == str(mountpoint)
    process = consumer("echo 1 >a")
    wait_for(pending)

    assert guard.stop(number) == 0

    assert "Permission denied" in output(process)
    assert not (home / "a").exists()
    assert not is_mounted(mountpoint)
    assert not (scratch / "ask").exists()
    assert not list((scratch / "run/guardfs").iterdir())


def test_every_paused_caller_hears_its_refusal_before_the_mount_ends(mount, consumer, home):
    for number in range(20):
        (home / f"old{number}").touch()
    guard = mount()
    process = consumer("for n in $(seq 0 19); do echo 1 >new$n & echo 1 >>old$n & done; wait")
    wait_for(lambda: len(pending()) == 40)

    assert guard.stop(signal.SIGTERM) == 0

    assert output(process).count("Permission denied") == 40
    assert not list(home.glob("new*"))
    assert not any(path.read_text() for path in home.glob("old*"))


def test_it_ends_when_unmounted_from_outside(mount, mountpoint):
    guard = mount()

    subprocess.run(["fusermount3", "-u", mountpoint], check=True, timeout=PATIENCE)

    assert guard.process.wait(PATIENCE) == 0


def test_a_mount_that_a_crash_left_fails_closed_and_is_recovered(mount, home, mountpoint):
    guard = mount()
    (janitor,) = psutil.Process(guard.process.pid).children()
    janitor.kill()
    guard.stop(signal.SIGKILL)
    with pytest.raises(OSError) as caught:
        (mountpoint / "a").write_text("x")
    assert caught.value.errno == errno.ENOTCONN

    again = mount()

    assert "stale" in again.stderr
    assert (mountpoint / "proj").is_dir()
    assert again.stop() == 0
    assert not is_mounted(mountpoint)
    for leftover in home.glob(".cache/guardfs/runs/*"):
        leftover.rmdir()


@pytest.mark.parametrize("ending", ["goes on", "stops", "is told twice"])
def test_a_temp_file_that_is_never_renamed_is_asked_about(mount, home, mountpoint, ending):
    guard = mount()
    file = os.open(mountpoint / "report.tmp", os.O_WRONLY | os.O_CREAT | os.O_EXCL)
    os.write(file, b"work")
    os.close(file)
    assert not pending()

    if ending != "goes on":
        guard.process.terminate()
    (question,) = wait_for(pending)

    if ending == "is told twice":
        assert guard.stop() == 0
        assert not (home / "report.tmp").exists()
    else:
        answer(question, "approve")
        wait_for((home / "report.tmp").exists)
        assert (home / "report.tmp").read_text() == "work"


def test_a_live_mount_is_left_alone(mount, home, mountpoint):
    mount()

    second = guardfs("mount", home, mountpoint)

    assert second.returncode == 1
    assert "mounted already" in second.stderr
    assert (mountpoint / "proj").is_dir()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("home home/empty", "nested"),
        ("home/proj home", "nested"),
        ("home link", "nested"),
        ("missing empty", "not a folder"),
        ("home missing", "not a folder"),
        ("home full/file", "not a folder"),
        ("home full", "not empty"),
        ("home empty -w full", "not a folder under"),
        ("home empty -w home", "whole home"),
        ("home empty --ask-socket full/file", "is taken"),
        ("home empty --ask-socket empty/ask", "lies in the mount"),
        ("full home/.ssh", "protected or watched"),
        ("/proc empty", "cannot be opened"),
        ("--name absent", "no [[mount]] named absent"),
        ("--name absent -w home", "takes all its settings"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(workspace, scratch, arguments, words, monkeypatch, capsys):
    for folder in ("empty", "full", "home/empty", "home/.ssh"):
        (scratch / folder).mkdir()
    (scratch / "full/file").write_text("mine")
    (scratch / "link").symlink_to("home/empty")
    monkeypatch.chdir(scratch)

    assert main(["mount", *arguments.split()]) == 1
    assert words in capsys.readouterr().err
    assert (scratch / "full/file").read_text() == "mine"


def test_allow_other_works_or_names_the_line_that_it_needs(mount, home, mountpoint):
    if "user_allow_other" in map(str.strip, Path("/etc/fuse.conf").read_text().splitlines()):
        mount("--allow-other")
        assert "allow_other" in next(m.opts for m in psutil.disk_partitions(True) if m.mountpoint == str(mountpoint))
    else:
        done = guardfs("mount", home, mountpoint, "--allow-other")
        assert done.returncode == 1
        assert "/etc/fuse.conf, which root must add" in done.stderr


def test_the_approver_in_the_protocols_manual_works(mount, consumer, home):
    manual = (Path(__file__).parents[2] / "docs/protocol.md").read_text()
    example = manual.partition("```python\n")[2].partition("```")[0]
    (home / "precious").write_text("x")
    guard = mount()
    (session,) = client.sessions()

    with subprocess.Popen(["timeout", str(PATIENCE), PYTHON, "-c", example, client.control_socket(session)]):
        told = output(consumer("rm precious"))
        guard.stop()

    assert "no deletions today" in told
    assert (home / "precious").exists()
