"""Passes messages between the editor and the agent, and lets the guard send its own. No I/O here.

Every request to the editor gets its id here, whoever makes it. So the agent can neither use the id of one of
the guard's requests, nor see the reply. A response of the agent's counts only for a request of the editor's.
"""

from collections.abc import Callable, Sequence
from itertools import count

from guardfs.base.language import tr
from guardfs.base.text import printable_lines, shortened
from guardfs.base.wire import Message
from guardfs.frontends.acp import screening
from guardfs.frontends.acp.messages import (
    INVALID_PARAMS,
    INVALID_REQUEST,
    METHOD_NOT_FOUND,
    Refusal,
    RequestId,
    decode,
    fields,
    is_id,
    only,
)
from guardfs.frontends.acp.screening import CANCEL_REQUEST, FORM, PERMISSION, UPDATE

Send = Callable[[Message], None]
ScreenServers = Callable[[object], tuple[list[Message], list[str]]]

_MAX_OPEN_REQUESTS = 256
_MAX_TITLES, _MAX_TITLE_LENGTH = 256, 4096
_TOOL_CALL_FIELDS = ("toolCallId", "kind", "status", "name", "content", "locations", "rawInput", "rawOutput", "_meta")


class Proxy:
    def __init__(self, to_editor: Send, to_agent: Send, workspaces: Sequence[str], screen: ScreenServers) -> None:
        self._to_editor, self._to_agent = to_editor, to_agent
        self._workspaces, self._screen_servers = workspaces, screen
        self.sessions: list[str] = []  # those that the editor knows, the last used last
        self.editor_requests: dict[RequestId, Message] = {}  # that the agent has yet to answer
        self.shows_forms = False
        self.notices: list[str] = []  # for the person, once a turn runs
        self.on_change: Callable[[], None] = lambda: None  # of the four above
        self._serial = count(1)
        self._own_requests: dict[RequestId, Send] = {}
        self._agent_requests: dict[RequestId, tuple[RequestId, str | None]] = {}  # its own id, and its tool call
        self._titles: dict[str, str] = {}  # of the agent's latest tool calls

    @property
    def busy_sessions(self) -> list[str]:
        """The sessions in which a turn runs."""
        prompts = [each["params"] for each in self.editor_requests.values() if each["method"] == "session/prompt"]
        return [session for session in self.sessions if any(each.get("sessionId") == session for each in prompts)]

    def request(self, method: str, params: Message, on_response: Send) -> int:
        """Sends the editor a request of the guard's own."""
        request_id = next(self._serial)
        self._own_requests[request_id] = on_response
        self._to_editor({"id": request_id, "method": method, "params": params})
        return request_id

    def withdraw(self, request_id: int) -> None:
        if self._own_requests.pop(request_id, None):
            self._to_editor({"method": CANCEL_REQUEST, "params": {"requestId": request_id}})

    def update(self, session: str, update: Message) -> None:
        self._to_editor({"method": UPDATE, "params": {"sessionId": session, "update": update}})

    def from_editor(self, line: bytes) -> None:
        _receive(line, self._editor_call, self._editor_response, self._to_editor)
        self.on_change()

    def from_agent(self, line: bytes) -> None:
        _receive(line, self._agent_call, self._agent_response, self._to_agent)

    def _editor_call(self, message: Message) -> None:
        method, params = message["method"], message["params"]
        if method not in screening.EDITOR_METHODS:
            raise _not_passed(method)
        if method == "initialize":
            message["params"] = screening.editor_offer(params)
            self.shows_forms = "elicitation" in message["params"]["clientCapabilities"]
        elif method in screening.OPENING_METHODS:
            screening.check_folder(params, self._workspaces)
        elif method == "session/prompt":
            self._use(params.get("sessionId"))
        if "mcpServers" in params:
            params["mcpServers"], notices = self._screen_servers(params["mcpServers"])
            self.notices += [notice for notice in notices if notice not in self.notices]
        if "id" in message:
            self.editor_requests[message["id"]] = {"method": method, "params": only(params, "sessionId")}
        self._to_agent(message)

    def _editor_response(self, message: Message) -> None:
        if on_response := self._own_requests.pop(message["id"], None):
            on_response(message)
        elif asked := self._agent_requests.pop(message["id"], None):
            self._to_agent(message | {"id": asked[0]})

    def _agent_call(self, message: Message) -> None:
        method, params = message["method"], message["params"]
        if method not in (screening.AGENT_REQUESTS if "id" in message else screening.AGENT_NOTIFICATIONS):
            raise _not_passed(method)
        if "id" in message:
            self._agent_request(message["id"], method, params)
        elif method == CANCEL_REQUEST:
            for request_id, (own_id, _) in self._agent_requests.items():
                if is_id(params.get("requestId")) and own_id == params["requestId"]:
                    self._to_editor({"method": method, "params": {"requestId": request_id}})
        else:
            self._note_title(fields(params.get("update")))
            self._to_editor(message)

    def _agent_request(self, own_id: RequestId, method: str, params: Message) -> None:
        """Each is marked as the agent's, so that it cannot pass for a question of the guard's."""
        if len(self._agent_requests) >= _MAX_OPEN_REQUESTS:
            raise Refusal(INVALID_REQUEST, tr("too many operations are waiting already"))
        call = fields(params.get("toolCall"))
        call_id = call.get("toolCallId")
        if method == PERMISSION and isinstance(call_id, str):
            title = _marked(call.get("title") or self._titles.get(call_id, ""))
            marked = {"toolCall": only(call, *_TOOL_CALL_FIELDS) | {"title": title}}
            params = only(params, "sessionId", "options", "_meta") | marked
        elif method == FORM and params.get("mode") == "form":  # the other mode has the editor open an address
            call_id = None
            kept = only(params, "mode", "sessionId", "toolCallId", "requestId", "requestedSchema")
            params = kept | {"message": _marked(params.get("message", ""))}
        else:
            raise Refusal(INVALID_PARAMS, tr("Only a permission for a tool call, or a form, can be asked for."))
        request_id = next(self._serial)
        self._agent_requests[request_id] = own_id, call_id
        self._to_editor({"id": request_id, "method": method, "params": params})

    def _note_title(self, update: Message) -> None:
        """Remembers a tool call's title. While the person is asked about that call, a new title is marked too."""
        if "title" not in update:
            return
        call_id = update.get("toolCallId")
        if not isinstance(call_id, str):
            if update.get("sessionUpdate") in ("tool_call", "tool_call_update"):
                raise Refusal(INVALID_PARAMS, "toolCallId")
            return
        if any(asked == call_id for _, asked in self._agent_requests.values()):
            update["title"] = _marked(update["title"] or self._titles.get(call_id, ""))
        elif isinstance(update["title"], str) and len(call_id) <= _MAX_TITLE_LENGTH:
            self._titles[call_id] = shortened(update["title"], _MAX_TITLE_LENGTH)
            if len(self._titles) > _MAX_TITLES:
                del self._titles[next(iter(self._titles))]

    def _agent_response(self, message: Message) -> None:
        if (request := self.editor_requests.pop(message["id"], None)) is None:
            return
        method, session = request["method"], request["params"].get("sessionId")
        if "error" in message:
            message["error"] = screening.agent_error(message["error"])
        elif method == "initialize":
            try:
                message["result"] = screening.agent_offer(message["result"])
            except Refusal as refusal:
                message = refusal.reply_to(message["id"])
        elif method in screening.OPENING_METHODS:
            self._use(fields(message["result"]).get("sessionId") or session)
        elif method in screening.CLOSING_METHODS and session in self.sessions:
            self.sessions.remove(session)
        self._to_editor(message)
        self.on_change()

    def _use(self, session: object) -> None:
        if isinstance(session, str):
            self.sessions = [*(each for each in self.sessions if each != session), session]


def _receive(line: bytes, on_call: Send, on_response: Send, reply: Send) -> None:
    if not line.strip():
        return
    try:
        message = decode(line)
    except Refusal as refusal:
        reply(refusal.reply_to(None))
        return
    try:
        (on_call if "method" in message else on_response)(message)
    except Refusal as refusal:
        if "id" in message:
            reply(refusal.reply_to(message["id"]))


def _not_passed(method: str) -> Refusal:
    text = tr("{method} is not passed on, because the editor is outside the sandbox.", method=shortened(method, 100))
    return Refusal(METHOD_NOT_FOUND, text)


def _marked(title: object) -> str:
    return tr("The agent asks: {text}", text=printable_lines(str(title)))
