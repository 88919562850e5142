"""Every test gets a scratch home, and none of the caller's guardfs settings or secrets."""

import os
import re
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from guardfs.base.language import language
from guardfs.core.secrets.environment import looks_secret
from tests import HOMES

INHERITED_PREFIXES = ("GUARDFS", "PI_", "XDG_", "LC_", "GIT_", "DBUS_", "SSH_")
# Such as GOPATH and CODEX_HOME, which would point the rules at the machine's own folders.
POLICY_FOLDER = Path(__file__).parents[1] / "policy"
POLICY_VARIABLES = {
    name
    for part in ("defaults", "protected", "profiles")
    for file in (POLICY_FOLDER / part).glob("*.toml")
    for name in re.findall(r"\$\{?([A-Z_]+)", file.read_text(encoding="utf-8"))
} - {"HOME", "PATH"}


@pytest.fixture(scope="session", autouse=True)
def children_get_default_signals():
    """`nohup` and `&` leave signals ignored. A child inherits that, but not a handler that does nothing."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGTSTP):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture
def scratch():
    # Short, because a socket's path holds 107 bytes.
    folder = Path(tempfile.mkdtemp(prefix="", dir=HOMES)).resolve()
    yield folder
    subprocess.run(["chmod", "-R", "u+rwX", folder], check=False, capture_output=True)
    subprocess.run(["rm", "-rf", "--one-file-system", folder], check=True)


@pytest.fixture(autouse=True)
def home(scratch, monkeypatch):
    for name in [name for name in os.environ if name.startswith(INHERITED_PREFIXES) or name in POLICY_VARIABLES]:
        monkeypatch.delenv(name)
    # No test may send the caller's tokens anywhere, and a run would name each secret that it withholds.
    for name in [name for name, value in os.environ.items() if looks_secret(name, os.fsencode(value))]:
        monkeypatch.delenv(name)
    folder = scratch / "home"
    folder.mkdir()
    (scratch / "run").mkdir(mode=0o700)
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(scratch / "run"))
    monkeypatch.setenv("LANG", "C.UTF-8")
    language.cache_clear()
    return folder


@pytest.fixture
def workspace(home):
    folder = home / "proj"
    folder.mkdir()
    return folder
