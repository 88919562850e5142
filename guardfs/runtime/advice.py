"""Adds the doctor's findings to a failure to start."""

from collections.abc import Sequence

from guardfs.base.errors import SetupError


def with_advice(error: SetupError, writable: Sequence[str]) -> SetupError:
    from guardfs.doctor.checks import advice

    return SetupError("\n".join([str(error), *advice(writable)]))
