"""The file of compiled code gives what the sources give, and steps aside when it cannot."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import guardfs

PROGRAM = """
import sys
sys.path.insert(0, sys.argv[1])
from guardfs.compat import code_cache
code_cache.use_code_cache()
from guardfs.base import text
from guardfs.base.hosts import Destination
from guardfs.base.rebuildable import looks_rebuildable
import dataclasses, re, trio
@dataclasses.dataclass
class Unknown:
    number: int = 1
assert Unknown() == Unknown(1) and re.fullmatch("un(known)", "unknown")[1] == "known"
assert text.printable("a\\x1b") != "a\\x1b" and looks_rebuildable("/a/node_modules") and Destination._fields
trio.run(trio.sleep, 0)
print(text.__spec__.cached == code_cache.PATH, getattr(text, "EDITED", False))
code_cache.renew_code_cache()
"""


@pytest.fixture
def load(scratch):
    """Returns whether a module came from the file, and whether its edit shows."""
    package = Path(guardfs.__file__).parent
    shutil.copytree(package, scratch / "guardfs", ignore=shutil.ignore_patterns("start.*.code"))

    def load():
        done = subprocess.run(
            [sys.executable, "-I", "-c", PROGRAM, scratch], capture_output=True, text=True, timeout=100
        )
        assert (done.returncode, done.stderr) == (0, "")
        return [word == "True" for word in done.stdout.split()]

    return load


def test_it_is_made_at_the_first_start_and_again_after_an_edit_or_damage(load, scratch):
    assert load() == [False, False]
    assert load() == [True, False]

    with open(scratch / "guardfs/base/text.py", "a") as source:
        source.write("EDITED = True\n")
    assert load() == [False, True]
    assert load() == [True, True]

    [file] = scratch.glob("guardfs/compat/__pycache__/start.*.code")
    file.write_bytes(file.read_bytes()[:-1])
    file.parent.chmod(0o555)
    assert load() == [False, True]
