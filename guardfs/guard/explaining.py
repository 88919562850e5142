"""Adds a model's explanation to the questions that merit one."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from guardfs.guard.session import Guard


def explain_questions(guard: "Guard") -> None:
    pass
