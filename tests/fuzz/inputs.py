"""Coverage-guided fuzzing of the socket protocol, the hook input and the policy loader. Needs atheris.

python tests/fuzz/inputs.py protocol|hook|policy -max_total_time=120 -rss_limit_mb=1024 -timeout=10
"""

import os
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["guardfs", "tomllib", "bracex"]):
    from tests.fuzz import targets


def main():
    name = sys.argv[1]
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.clear()
        os.environ.update(HOME=scratch, XDG_RUNTIME_DIR=scratch)
        for folder in ("proj", "corpus"):
            os.mkdir(f"{scratch}/{folder}")
        for number, seed in enumerate(targets.SEEDS[name]):
            Path(scratch, "corpus", str(number)).write_bytes(seed)
        atheris.Setup([sys.argv[0], *sys.argv[2:], f"{scratch}/corpus"], getattr(targets, name))
        atheris.Fuzz()


if __name__ == "__main__":
    main()
