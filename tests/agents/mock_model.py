"""A model on the loopback that makes the tool calls it is told to, in four APIs' dialects."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.network import websocket


class MockModel:
    """`calls` are (tool, arguments), made one a turn. `results` gains what the agent reported for each."""

    def __init__(self, listener=None):
        self.calls = []
        self.results = []
        self.last_request = self.last_headers = None
        self.asides = []  # requests that offer no tools, such as one for an explanation
        self.aside_reply = "ok"  # None answers with an error
        model = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                model.last_headers = self.headers
                events = model._events(self.path, request)
                self.send_response(400 if events is None else 200)
                whole = events and request.get("tools") and not request.get("stream") and _unstreamed(events)
                if events and "choices" in events[0] and not request.get("stream"):
                    whole = {"choices": [each | {"message": each["delta"]} for each in events[0]["choices"]]}
                self.send_header("Content-Type", "application/json" if whole else "text/event-stream")
                self.end_headers()
                if whole:
                    self.wfile.write(json.dumps(whole).encode())
                    return
                for event in events or ():
                    name = f"event: {event['type']}\n" if "type" in event else ""
                    self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

            def do_GET(self):
                if "Sec-WebSocket-Key" not in self.headers or not self.path.endswith("/responses"):
                    self.send_error(404)
                    return
                model.last_headers = self.headers
                for message in websocket.accept(self):  # Codex prefers that, where OpenAI is the provider
                    is_warm_up = (request := json.loads(message)).get("generate") is False
                    events = _responses("first", None, "")[::2] if is_warm_up else model._events(self.path, request)
                    self.wfile.write(b"".join(websocket.frame(json.dumps(event).encode()) for event in events))

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if listener is not None:
            self._server.socket.close()
            self._server.socket = listener
        self.url = f"http://127.0.0.1:{self._server.socket.getsockname()[1]}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def _events(self, path, request):
        results_in, reply = next((api for part, api in _APIS.items() if part in path), (None, None))
        if reply is None:
            return None
        if not request.get("tools"):
            self.asides.append(request)
            return None if self.aside_reply is None else reply("aside", None, self.aside_reply)
        self.last_request = request
        self.results = [each if isinstance(each, str) else json.dumps(each) for each in results_in(request)]
        turn = len(self.results)
        return reply(f"call_{turn}", *(self.calls[turn] if turn < len(self.calls) else (None, "done")))


def _chat(identifier, tool, content):
    call = {"index": 0, "id": identifier, "type": "function"}
    call["function"] = {"name": tool, "arguments": json.dumps(content)}
    delta = {"role": "assistant", **({"tool_calls": [call]} if tool else {"content": content})}
    return [{"choices": [{"index": 0, "delta": delta, "finish_reason": "tool_calls" if tool else "stop"}]}]


def _messages(identifier, tool, content):
    usage = {"input_tokens": 1, "output_tokens": 1}
    start = {"id": f"msg_{identifier}", "role": "assistant", "model": "m", "content": [], "usage": usage}
    block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": content}
    if tool:
        block = {"type": "tool_use", "id": identifier, "name": tool, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(content)}
    return [
        {"type": "message_start", "message": start},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use" if tool else "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ]


def _responses(identifier, tool, content):
    if tool is None:
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": content}]}
    elif tool == "shell_call":
        item = {"type": tool, "id": identifier, "call_id": identifier, "action": content, "status": "completed"}
    elif isinstance(content, str):
        item = {"type": "custom_tool_call", "call_id": identifier, "name": tool, "input": content}
    else:
        item = {"type": "function_call", "call_id": identifier, "name": tool, "arguments": json.dumps(content)}
    return [
        {"type": "response.created", "response": {"id": identifier}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": identifier}},
    ]


def _unstreamed(events):
    """The one object that stands for the events of `_responses` or `_messages`."""
    if events[0].get("type") == "response.created":
        return events[0]["response"] | {"output": [events[1]["item"]]}
    if events[0].get("type") == "message_start":
        block, delta = events[1]["content_block"], events[2]["delta"]
        block |= {"text": delta["text"]} if "text" in delta else {"input": json.loads(delta["partial_json"])}
        return events[0]["message"] | events[4]["delta"] | {"type": "message", "content": [block]}
    return None


def _gemini(identifier, tool, content):
    part = {"functionCall": {"name": tool, "args": content}} if tool else {"text": content}
    return [{"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}]


def _chat_results(request):
    return [message["content"] for message in request["messages"] if message["role"] == "tool"]


def _messages_results(request):
    blocks = [block for each in request["messages"] if isinstance(each["content"], list) for block in each["content"]]
    return [block["content"] for block in blocks if block["type"] == "tool_result"]


def _responses_results(request):
    return [item["output"] for item in request["input"] if item.get("type", "").endswith("call_output")]


def _gemini_results(request):
    parts = [part for content in request["contents"] for part in content["parts"]]
    return [part["functionResponse"]["response"] for part in parts if "functionResponse" in part]


_APIS = {
    "/chat/completions": (_chat_results, _chat),
    "/v1/messages": (_messages_results, _messages),
    "/v1/responses": (_responses_results, _responses),
    ":streamGenerateContent": (_gemini_results, _gemini),
}
