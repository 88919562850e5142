"""What every guard's start and status rest on."""

import subprocess
import sys

from guardfs.base.terms import NetworkMode
from guardfs.hints.status import Facts


def test_a_run_is_prepared_without_the_event_loop_or_fuse():
    program = "import sys, guardfs.cli.run, guardfs.runtime.run.prepare; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True, timeout=60).split()

    assert "guardfs.core.sandbox.spawn" in loaded
    assert {"trio", "pyfuse3"}.isdisjoint(loaded)


def test_the_network_starts_without_its_slow_libraries():
    program = "import sys, guardfs.core.network.gate; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True, timeout=60).split()

    assert "guardfs.core.network.inspector" in loaded
    assert {"h11", "dns"}.isdisjoint(loaded)


def test_a_status_has_only_the_fields_that_apply_to_its_guard():
    common = {"kind", "command", "workspaces", "pid", "started"}
    run = Facts("run", ["true"], ["/w"], exec_gate=False, network=NetworkMode.OPEN, tmp="/t")
    mount = Facts("mount", ["guardfs"], [], exec_gate=False, source="/s", mountpoint="/m")

    assert set(Facts("hook", ["claude"], []).to_json()) == common
    assert set(run.to_json()) == common | {"exec_gate", "network", "tmp"}
    assert set(mount.to_json()) == common | {"exec_gate", "source", "mountpoint"}


def test_a_status_masks_the_credentials_in_its_command():
    status = Facts("run", ("curl", "https://me:made-up-secret@host.example"), []).to_json()

    assert status["command"][0] == "curl"
    assert "made-up-secret" not in str(status)


def test_what_trio_and_pyfuse3_load_late_is_the_real_thing():
    program = """
import sys
from guardfs.compat.quick_imports import import_trio_and_pyfuse3
import_trio_and_pyfuse3()
assert not {"ssl", "idna", "importlib.metadata", "trio._dtls", "pickle", "ctypes.util"} & set(sys.modules)
import importlib.metadata, pyfuse3, trio
from trio import Path, SSLStream
assert pyfuse3.__version__ == importlib.metadata.version("pyfuse3")
assert trio.run(Path("/").exists) and issubclass(SSLStream, trio.abc.Stream) and not hasattr(trio, "absent")
assert trio.run(trio.run_process, ["true"]).returncode == 0 and callable(trio.lowlevel.open_process)
import ctypes.util, pickle
assert ctypes.util.find_library("absent") is None and pickle.loads(pickle.dumps(1)) == 1
assert trio._socket._idna.encode("bücher.example") == b"xn--bcher-kva.example"
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)
