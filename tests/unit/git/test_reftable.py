"""The reader of refs against reftables that git 2.56 wrote."""

import random
import tarfile
from contextlib import suppress
from pathlib import Path

import pytest

from guardfs.base.files import HOST
from guardfs.git.layout import repository_at
from guardfs.git.refs import Refs
from guardfs.git.reftable import parse_table

ARCHIVE = Path(__file__).parents[2] / "fixtures/reftable/repositories.tar.gz"


@pytest.fixture
def stages(home):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(home / "stages")
    return home / "stages"


@pytest.mark.parametrize("name", ["start", "third", "packed", "sha1", "sha256"])
def test_every_ref_is_what_git_says(stages, name):
    refs = Refs(repository_at(str(stages / name), HOST), HOST)

    expected = dict(line.split(" ", 1) for line in (stages / f"{name}.refs").read_text().splitlines())
    assert ({name: value.decode() for name, value in refs.values.items()}, refs.faults()) == (expected, set())


def test_branches_are_found_by_name(stages):
    refs = Refs(repository_at(str(stages / "sha1"), HOST), HOST)

    assert refs.branch == "topic/8"
    assert [refs.has_ref(name) for name in ("topic/400", "v1", "shared", "topic/7")] == [True, True, True, False]


def test_a_table_that_is_cut_short_is_a_fault(stages):
    table = next((stages / "third/reftable").glob("*.ref"))
    table.write_bytes(table.read_bytes()[:-1])

    assert "reftable" in Refs(repository_at(str(stages / "third"), HOST), HOST).faults()


def test_a_garbled_table_raises_nothing_but_value_error(stages):
    chance, raw = random.Random(0), next((stages / "packed/reftable").glob("*.ref")).read_bytes()
    for _ in range(2000):
        garbled = bytearray(raw)
        garbled[chance.randrange(24, 140)] = chance.randrange(256)
        with suppress(ValueError):
            assert len(parse_table(bytes(garbled))) < len(raw)
