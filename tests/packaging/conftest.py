import shutil
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]


@pytest.fixture
def source(scratch, monkeypatch):
    """A copy of the checkout to build from, with pip confined to the wheels that tests/setup has made."""
    wheels = Path(sys.prefix, "wheels")
    assert wheels.is_dir(), "run tests/setup first"
    monkeypatch.setenv("PIP_CONFIG_FILE", "/dev/null")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", wheels.as_uri())
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # with it, each start would compile every library
    copy = scratch / "my source"
    ignored = shutil.ignore_patterns(".git", ".venv", ".*_cache", "__pycache__", "node_modules", "dist")
    shutil.copytree(CHECKOUT, copy, ignore=ignored)
    return copy
