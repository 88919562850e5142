"""The life of a question, on a fake clock."""

import dataclasses
import json
import os
from functools import partial
from pathlib import Path

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from guardfs.base import places
from guardfs.base.errors import ProtocolError, StorageError
from guardfs.base.terms import Operation, Outcome, RiskType, Scope, Severity
from guardfs.core.approval.authorize import authorize, decide
from guardfs.core.approval.broker import Broker
from guardfs.core.approval.requests import CommandRequest, FileRequest, Kind, Need
from guardfs.core.approval.saved_grants import SavedGrants
from guardfs.core.process.tree import ProcessTree
from guardfs.hints.question_json import offer_folder, question_json

RISK = {"risk_type": RiskType.WRITE_OUTSIDE_WORKSPACE, "severity": Severity.MEDIUM}


def write(path, **need):
    needs = (Need(Kind.WRITE, path, **need),)
    actor = ProcessTree().actor(os.getpid())
    return FileRequest(operation=Operation.WRITE, **RISK, needs=needs, path=path, actor=actor)


@pytest.fixture
def broker():
    broker = Broker("s", partial(question_json, "s", None), timeout=60, saved=SavedGrants("/home/u/proj"))
    broker.annotators.append(partial(offer_folder, "/home/u"))
    return broker


async def answered(broker, request, answer):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(broker.ask, request)
        await wait_all_tasks_blocked()
        answer(list(broker.pending)[-1])


async def approve(broker, request, *scope):
    await answered(broker, request, lambda question: broker.approve(question, "test", *scope))


async def test_an_unanswered_question_is_denied_at_the_deadline(broker, autojump_clock):
    answer = await broker.ask(write("/home/u/a"))
    assert (answer.outcome, trio.current_time(), broker.pending) == (Outcome.TIMEOUT, 60, {})


async def test_once_covers_a_save_and_ends_two_idle_seconds_after_the_close(broker, autojump_clock):
    await approve(broker, write("/home/u/a"))
    assert [name for name in ("a", "a.bak", "a/b", "ab") if broker.covering(write(f"/home/u/{name}"))] == ["a"]
    assert broker.covering(write("/home/u/a.lock", owner="/home/u/a"))

    grants = (await authorize(broker, lambda: write("/home/u/a"))).grants
    broker.grants.hold(grants)
    await trio.sleep(100)
    broker.grants.release(grants)
    await trio.sleep(1.9)
    assert broker.covering(write("/home/u/a"))
    await trio.sleep(0.2)
    assert not broker.covering(write("/home/u/a"))


async def test_an_unused_once_grant_has_a_deadline(broker, autojump_clock):
    await approve(broker, write("/home/u/a"))
    await trio.sleep(9.9)
    assert broker.covering(write("/home/u/a"))
    await trio.sleep(0.2)
    assert not broker.covering(write("/home/u/a"))


async def test_a_cancelled_grant_stays_ended_after_its_file_is_closed(broker, autojump_clock):
    await approve(broker, write("/home/u/a"))
    grants = broker.covering(write("/home/u/a"))
    broker.grants.hold(grants)
    broker.grants.cancel_once(write("/home/u/a"))
    assert not broker.covering(write("/home/u/a"))
    broker.grants.release(grants)
    assert not broker.covering(write("/home/u/a"))


async def test_a_grant_can_be_widened_only_to_a_name_that_the_request_offers(broker):
    def connect(host):
        needs = (Need(Kind.NETWORK, host, wider=("*." + host.partition(".")[2],)),)
        return dataclasses.replace(write(""), operation=Operation.CONNECT, needs=needs, path=None)

    def widen(question):
        with pytest.raises(ProtocolError):
            broker.approve(question, "test", Scope.SESSION, "*.org")
        broker.approve(question, "test", Scope.SESSION, "*.example.org")

    await answered(broker, connect("a.example.org"), widen)
    assert broker.covering(connect("b.example.org"))
    assert not broker.covering(connect("b.example.com"))


async def test_a_folder_grant_reaches_no_protected_path_no_sibling_and_no_read(broker):
    await approve(broker, write("/home/u/d/a"), Scope.SESSION, "/home/u/d")
    reading = dataclasses.replace(write("/home/u/d/a"), needs=(Need(Kind.READ, "/home/u/d/a"),))
    assert broker.covering(write("/home/u/d/e/b"))
    assert not broker.covering(write("/home/u/d/.envrc", protected=True))
    assert not broker.covering(write("/home/u/d-old/a"))
    assert not broker.covering(reading)


async def test_a_grant_releases_all_that_it_covers(broker, nursery):
    for path in ("/home/u/d/b", "/home/u/other"):
        nursery.start_soon(broker.ask, write(path))
    await wait_all_tasks_blocked()
    await approve(broker, write("/home/u/d/a"), Scope.SESSION, "/home/u/d")
    assert [question.request.path for question in broker.pending.values()] == ["/home/u/other"]


async def test_the_default_folder_is_never_the_home(broker, nursery):
    for path in ("/home/u", "/home/u/top", "/home/u/d/a"):
        nursery.start_soon(broker.ask, write(path))
    await wait_all_tasks_blocked()
    assert {question.folder for question in broker.pending.values()} == {None, "/home/u/top", "/home/u/d"}


@pytest.mark.parametrize("arguments", [(Scope.ONCE, "/home/u"), (Scope.SESSION, "/etc"), (Scope.SESSION, "u")])
async def test_a_folder_that_does_not_fit_leaves_the_question_open(broker, nursery, arguments):
    nursery.start_soon(broker.ask, write("/home/u/a"))
    await wait_all_tasks_blocked()
    with pytest.raises(ProtocolError):
        broker.approve("s-1", "test", *arguments)
    assert list(broker.pending) == ["s-1"]


async def test_an_approval_that_cannot_be_recorded_is_a_denial(broker):
    def full_disk(record):
        if record.event == "answered":
            raise StorageError("full")

    def try_to_approve(question):
        with pytest.raises(StorageError):
            broker.approve(question, "test")

    broker.recorders.append(full_disk)
    await answered(broker, write("/home/u/a"), try_to_approve)
    assert not broker.covering(write("/home/u/a"))


async def test_a_denial_is_remembered_for_longer_each_time(broker, mock_clock):
    for quiet_seconds in (5, 20, 80):
        await answered(broker, write("/home/u/a"), lambda id: broker.deny(id, "test", "not now"))
        mock_clock.jump(quiet_seconds - 1)
        assert broker.refuse_without_asking(write("/home/u/a")).reason == "not now"
        mock_clock.jump(quiet_seconds)
        assert broker.refuse_without_asking(write("/home/u/a")) is None


async def test_an_installer_opens_its_folders_but_no_start_up_file(broker, home):
    needs = (Need(Kind.COMMAND, "install"),)
    install = CommandRequest(**RISK, actor=write("").actor, needs=needs, opens=(f"{home}/new/bin",))
    await approve(broker, install)
    await decide(broker, install)

    assert broker.covering(write(f"{home}/new"))
    assert broker.covering(write(f"{home}/new/bin/tool", protected=True, installable=True))
    assert not broker.covering(write(f"{home}/new/bin/.envrc", protected=True))
    assert not broker.covering(write(f"{home}/new/other"))


async def test_saved_grants_of_format_1_are_read(broker):
    grant = {"id": "saved-1", "workspace": "/home/u/proj", "kind": "write", "name": "/d", "folder": True, "label": ""}
    store = Path(places.make_private(places.state_dir())) / "grants.json"
    store.write_text(json.dumps({"version": 1, "grants": [grant]}))
    assert broker.covering(write("/d/a"))

    store.write_text(json.dumps({"version": 99, "grants": [grant]}))
    assert not broker.covering(write("/d/a"))
    with pytest.raises(StorageError, match="Upgrade guardfs"):
        SavedGrants("/home/u/proj")
