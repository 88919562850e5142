"""The fuzz targets on seeded mutations, with no fuzzer."""

import random

import pytest

from tests.fuzz import targets

PIECES = [b"\\u0000", b"\\ud800", b"[]", b"{}", b"null", b"1e999", b'"', b"\xff", b"../", b"**", b"\n", b"-1", b"[z-a]"]


@pytest.mark.parametrize("name", targets.SEEDS)
def test_mutated_input_fails_only_with_a_message(name, workspace):
    chance = random.Random(1)
    for _ in range(1500):
        data = bytearray(chance.choice(targets.SEEDS[name]))
        for _ in range(chance.randrange(3)):
            start = chance.randrange(len(data))
            data[start : start + chance.choice([0, 0, 1, 5])] = chance.choice(PIECES)
        try:
            getattr(targets, name)(bytes(data))
        except Exception as error:
            pytest.fail(f"{bytes(data)!r} raised {error!r}")
