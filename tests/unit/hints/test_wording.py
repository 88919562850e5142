"""The words that a question gets from the facts of its request."""

import pytest

from guardfs.base.hosts import Destination
from guardfs.base.terms import Operation, RiskType, Severity, Verdict
from guardfs.core.approval.changes import Change
from guardfs.core.approval.questions import Question
from guardfs.core.approval.requests import FileRequest, Kind, Need
from guardfs.core.network.requests import connect_request
from guardfs.core.policy.hosts import HostDecision
from guardfs.core.process.tree import ProcessTree
from guardfs.hints.question_json import question_json
from guardfs.hints.wording import word_question


def shown(request):
    question = Question("s-1", request, "", 60)
    word_question(question)
    return question_json("s", None, question)


async def test_a_question_about_a_file_names_all_that_its_answer_covers():
    request = FileRequest(
        operation=Operation.DELETE,
        needs=(Need(Kind.WRITE, "/home/u/a"), Need(Kind.WRITE, "/home/u/b")),
        command="/usr/bin/install x",
        risk_type=RiskType.WRITE_OUTSIDE_WORKSPACE,
        severity=Severity.MEDIUM,
        change=Change(Operation.DELETE, "/home/u/a"),
        begins_a_save=True,
    )

    question = shown(request)

    assert question["approval_message"] == "install wants to delete /home/u/a."
    assert question["notes"] == [
        "The answer also covers /home/u/b.",
        "The answer also lets it put a new file in its place.",
    ]


@pytest.mark.parametrize(
    ("host", "reason", "explanation"),
    [
        ("example.org", "", "It can send there whatever it can read."),
        ("localhost", "", "A service there runs outside the sandbox, and may trust whoever reaches it."),
        ("example.org", "The rule's own.", "The rule's own."),
    ],
)
async def test_a_question_about_a_connection_says_why_it_matters(host, reason, explanation):
    decision = HostDecision(Verdict.ASK, reason=reason)

    question = shown(connect_request(Destination(host, 80), decision, ProcessTree().actor(0), ()))

    assert question["approval_message"] == f"A process wants to connect to {host}:80."
    assert (question["explanation"], question["host"], question["port"]) == (explanation, host, 80)
