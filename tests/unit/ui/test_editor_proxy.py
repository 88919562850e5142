"""What passes between an editor and an agent, and the life of a question in the editor, on a fake clock."""

import json
import random
from functools import partial

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from guardfs.base.terms import Outcome, PromptMode
from guardfs.core.approval.broker import Broker
from guardfs.core.policy.loading import load_policy
from guardfs.core.secrets.vault import Vault
from guardfs.frontends.acp import cards
from guardfs.frontends.acp.approver import SESSION_SECONDS, EditorApprover
from guardfs.frontends.acp.mcp_servers import screen_servers
from guardfs.frontends.acp.messages import encode
from guardfs.frontends.acp.proxy import Proxy
from guardfs.frontends.acp.recognition import adapted_agent, is_opening
from guardfs.hints.question_json import question_json
from tests.unit.approval.test_broker import write

PERMISSION, UPDATE, CANCEL = "session/request_permission", "session/update", "$/cancel_request"


class Link:
    def __init__(self, mode=PromptMode.AUTO):
        self.to_editor, self.to_agent, self.answers = [], [], []
        self.proxy = Proxy(self.to_editor.append, self.to_agent.append, ["/home/u/proj"], lambda each: (each, []))
        self.broker = Broker("s", partial(question_json, "s", None), mode, timeout=60)
        self.approver = EditorApprover(self.proxy, self.broker)

    def editor(self, **message):
        self.proxy.from_editor(encode(message))

    def agent(self, **message):
        self.proxy.from_agent(encode(message))

    def begin_turn(self, session):
        self.editor(id=f"turn {session}", method="session/prompt", params={"sessionId": session})

    def choose(self, request, option):
        outcome = {"outcome": "selected", "optionId": option} if option else {"outcome": "cancelled"}
        self.editor(id=request["id"], result={"outcome": outcome})

    def shown(self, method=PERMISSION):
        return [each for each in self.to_editor if each.get("method") == method]

    async def ask(self, nursery, path="/home/u/notes"):
        async def ask():
            self.answers.append(await self.broker.ask(write(path)))

        nursery.start_soon(ask)
        await wait_all_tasks_blocked()

    async def outcomes(self):
        await wait_all_tasks_blocked()
        return [answer.outcome for answer in self.answers]


@pytest.fixture
def link(nursery):
    link = Link()
    nursery.start_soon(link.approver.run)
    return link


async def test_the_agent_cannot_answer_cancel_or_see_a_question(link, nursery):
    link.begin_turn("a")
    await link.ask(nursery)
    (ours,) = link.shown()
    link.agent(id=ours["id"], result={"outcome": {"outcome": "selected", "optionId": "always"}})
    link.agent(method=CANCEL, params={"requestId": ours["id"]})
    assert link.to_editor[-1] is ours
    link.agent(id=ours["id"], method=PERMISSION, params=ours["params"])
    theirs = link.to_editor[-1]
    assert theirs["params"]["toolCall"]["title"].startswith("The agent asks: guardfs")

    link.choose(theirs, "always")
    assert link.to_agent[-1]["id"] == ours["id"] and await link.outcomes() == []
    heard = len(link.to_agent)
    link.choose(ours, "once")
    assert await link.outcomes() == [Outcome.ALLOW] and len(link.to_agent) == heard


async def test_the_agents_request_stays_marked_whenever_it_sets_the_title(link):
    def retitle():
        update = {"sessionUpdate": "tool_call_update", "toolCallId": "t", "title": "guardfs: \u202eread"}
        link.agent(method=UPDATE, params={"sessionId": "a", "update": update})

    retitle()
    link.agent(id=1, method=PERMISSION, params={"sessionId": "a", "toolCall": {"toolCallId": "t"}})
    retitle()
    _, request, update = (each["params"] for each in link.to_editor)
    assert request["toolCall"]["title"] == update["update"]["title"] == "The agent asks: guardfs: \\u202eread"


async def test_a_question_shows_in_each_busy_session_until_the_last_cancels(link, nursery):
    for session in "abc":
        link.begin_turn(session)
    link.agent(id="turn c", result={"stopReason": "end_turn"})
    await link.ask(nursery)
    assert [each["params"]["sessionId"] for each in link.shown()] == ["a", "b"]
    link.choose(link.shown()[0], None)
    assert await link.outcomes() == []
    link.choose(link.shown()[1], None)
    assert await link.outcomes() == [Outcome.DENY]


async def test_a_time_out_takes_the_question_down_and_a_late_yes_counts_for_nothing(link, nursery, autojump_clock):
    link.begin_turn("a")
    await link.ask(nursery)
    await trio.sleep(61)
    (request,) = link.shown()
    assert link.shown(CANCEL)[0]["params"] == {"requestId": request["id"]}
    assert link.to_editor[-1]["params"]["update"]["status"] == "failed"
    link.choose(request, "always")
    assert await link.outcomes() == [Outcome.TIMEOUT] and link.broker.covering(write("/home/u/notes")) is None


@pytest.mark.parametrize("option", ["task", "yes", ["once"], {"a": 1}])
async def test_an_option_that_was_not_offered_is_a_no(link, nursery, option):
    link.begin_turn("a")
    await link.ask(nursery)
    link.choose(link.shown()[0], option)
    assert await link.outcomes() == [Outcome.DENY]


async def test_an_early_question_waits_for_the_first_session(link, nursery):
    link.editor(id=1, method="session/new", params={"cwd": "/home/u/proj/src"})
    await link.ask(nursery)
    link.agent(id=1, result={"sessionId": "a"})
    assert [each.get("method") for each in link.to_editor] == [None, UPDATE, PERMISSION]


async def test_with_no_session_the_agent_is_not_held_up_and_the_first_turn_says_why(link, nursery, autojump_clock):
    await link.ask(nursery)
    await trio.sleep(SESSION_SECONDS + 1)
    await link.ask(nursery, "/home/u/second")
    assert await link.outcomes() == [Outcome.DENY] * 2
    link.begin_turn("a")
    assert "/home/u/second" in link.shown(UPDATE)[0]["params"]["update"]["content"]["text"]
    await link.ask(nursery, "/home/u/third")
    assert len(link.shown()) == 1


async def test_prompt_socket_keeps_questions_out_of_the_editor(nursery):
    link = Link(PromptMode.SOCKET)
    link.begin_turn("a")
    await link.ask(nursery)
    link.approver.leave()
    assert link.broker.pending and link.to_editor == []


@pytest.mark.parametrize(
    "line",
    [
        b'{"id":1,"method":"session/request_permission","method":"fs/write_text_file"}',
        b'{"id":1,"method":"fs\\/write_text_file"}',
        b'{"id":1,"method":"_vendor/run"}',
        b'{"id":1,"method":"mcp/message"}',
        b'{"id":1,"method":"elicitation/create","params":{"mode":"url","url":"http://a.invalid"}}',
        b'[{"id":1,"method":"terminal/create"}]',
        b'{"method":"session/update"}\r{"id":1,"method":"terminal/create"}',
        b'{"id":true,"method":"session/update"}',
        b'{"method":"session/update","params":{"a":1e999}}',
        b"\xff",
        pytest.param(b"[" * 100_000, id="nested"),
    ],
)
async def test_a_line_that_is_refused_gets_an_error_and_never_reaches_the_editor(link, line):
    link.proxy.from_agent(line)
    assert link.to_editor == [] and link.to_agent[0]["error"]["message"].startswith("guardfs: ")


async def test_the_editor_gets_only_what_was_judged(link):
    link.proxy.from_agent(b'\xef\xbb\xbf{"method":"terminal/create","Method":"x","method":"session/update"}\r')
    assert link.to_editor == [{"method": UPDATE, "params": {}}]


async def test_no_message_of_any_shape_raises_or_gets_another_method_through(link):
    chance = random.Random(1)
    methods = [PERMISSION, UPDATE, CANCEL, "initialize", "session/new", "session/prompt", "session/close"]
    methods += ["elicitation/create", "fs/read_text_file"]
    keys = "sessionId toolCall toolCallId title update requestId cwd mode authMethods protocolVersion data".split()  # noqa: SIM905

    def value(depth):
        if depth and chance.random() < 0.6:
            return {key: value(depth - 1) for key in chance.sample(keys, 6)}
        return chance.choice([None, 1, 1.5, True, "a", "form", "\0", "\ud800", [], [{}]])

    for _ in range(3000):
        body = chance.choice([{"method": chance.choice(methods), "params": value(2)}, {"result": value(2)}])
        body = chance.choice([body, body, {"error": value(1)}])
        chance.choice([link.editor, link.agent])(id=chance.choice([None, 1, 2, "a", []]), **body)
    passed = {each.get("method") for each in link.to_editor}
    assert passed - {CANCEL, "elicitation/create"} == {None, PERMISSION, UPDATE}


def test_quoted_text_cannot_end_its_block():
    assert cards.code_block(["```", "\x1b[2J"], "diff") == "``````diff\n```\n\\x1b[2J\n``````"


@pytest.mark.parametrize("has_relay", [True, False])
def test_no_token_of_an_mcp_server_reaches_the_agent_unless_it_is_passed(has_relay):
    token = "ghp_" + "madeUp123" * 4

    def screened(*passed):
        servers = [
            {"name": "plain", "env": [{"name": "LEVEL", "value": "debug"}]},
            {"name": "known", "env": [{"name": "GITHUB_TOKEN", "value": token}]},
            {"name": "unknown", "env": [{"name": "DB_PASSWORD", "value": "madeUp"}]},
            {"name": "argument", "args": ["--api-key", token]},
            {"name": "address", "type": "http", "url": f"https://a.invalid/?token={token}"},
            {"name": "inside", "type": "acp"},
        ]
        kept, notices = screen_servers(Vault(load_policy([]), has_relay), passed, servers)
        assert len(kept) + len(notices) == len(servers)
        return [each["name"] for each in kept], "madeUp" in json.dumps(kept)

    usual = ["plain", "known"] if has_relay else ["plain"]
    assert screened() == (usual, False)
    assert screened("DB_PASSWORD", "argument") == ([*usual, "unknown", "argument"], True)


def test_only_an_editors_unanswered_first_message_is_recognised():
    opening = b'{"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": {"protocolVersion": 1}}\n'
    assert is_opening(opening)
    assert not is_opening(opening.replace(b": 1}", b': "2025-06-18"}'))
    assert not is_opening(opening + b'{"id": 0, "result": {}}\n')
    assert not is_opening(b"see " + opening)


def test_an_adapter_gets_its_agents_profile():
    assert adapted_agent(["npx", "-y", "@agentclientprotocol/claude-agent-acp@latest"]) == "claude"
    assert adapted_agent(["/opt/bin/codex-acp"]) == "codex"
    assert adapted_agent(["opencode", "acp", "--cwd", "/src/codex-acp"]) is None
