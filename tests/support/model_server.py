"""A scripted stand-in for the model APIs: Anthropic Messages, Responses and Chat Completions.

A script is a list of steps, and each request of an agent program takes the next one. The same
script serves every program. The server keeps a bill of its own, which shares no code with LoopX's.
"""

import contextlib
import json
import math
import socket
import socketserver
import threading
import uuid
from collections import deque
from dataclasses import dataclass, field, replace
from fractions import Fraction
from http.server import BaseHTTPRequestHandler
from urllib.parse import urlsplit

from loopx.model.budget import Usage

PRICES = {"input": 3, "output": 15, "cached_input": 0.3, "cache_write": 3.75}
"""Dollars for a million tokens of any model. It can be given as `host.prices`."""


@dataclass(kw_only=True)
class Reply:
    """A response of the model. The default costs 100 tokens."""

    input_tokens: int | None = 80
    """None: one for every four bytes of the request, as a real model would count."""
    output_tokens: int = 20
    """Cut to the request's own limit."""
    cached_tokens: int = 0
    written_tokens: int = 0
    """Written to the cache. Like `cached_tokens`, they come on top of `input_tokens`."""
    pause: threading.Event | None = None
    """A stream waits for it after its first event."""
    breaks_off: bool = False
    """A stream ends after its first event. The whole reply is billed."""


@dataclass
class Call(Reply):
    """Calls any tool by its name."""

    name: str
    arguments: dict


@dataclass
class Shell(Reply):
    command: str


@dataclass
class Write(Reply):
    """Creates a file with the program's own editing tool."""

    path: str
    text: str


@dataclass
class Say(Reply):
    """Ends the turn with plain text, in place of a result."""

    text: str


@dataclass
class Answer(Reply):
    """Ends the turn with a result."""

    status: str = "done"
    summary: str = ""
    todos: list | None = None
    question: str | None = None
    retry_after: str | None = None
    verdict: str | None = None
    """A reviewer's."""

    def fields(self):
        if self.verdict:
            return {"verdict": self.verdict, "summary": self.summary}
        names = ("status", "summary", "todos", "question", "retry_after")
        return {name: getattr(self, name) for name in names}


@dataclass
class HttpError:
    """Given to every request, retries included, until the program is started again."""

    status: int
    type: str = "api_error"
    message: str = "scripted error"
    headers: dict = field(default_factory=dict)
    details: dict = field(default_factory=dict)


class Hang:
    """Never answers."""


def usage_limit(resets_at):
    """What each maker sends to a subscriber who has reached the limit until that Unix time."""
    headers = {
        "anthropic-ratelimit-unified-status": "rejected",
        "anthropic-ratelimit-unified-reset": resets_at,
        "anthropic-ratelimit-unified-representative-claim": "five_hour",
        "x-codex-primary-used-percent": 100,
        "x-codex-primary-window-minutes": 300,
        "x-codex-primary-reset-at": resets_at,
    }
    details = {"plan_type": "plus", "resets_at": resets_at}
    return HttpError(429, "usage_limit_reached", "The usage limit was reached", headers, details)


class ModelServer:
    """Listens on loopback at `url`, and at `path`, which a network namespace can reach too."""

    def __init__(self, path=None, tls=None):
        self.requests = []
        """The body of each request for a response, as text."""
        self.headers = []
        """The headers of each of those requests."""
        self.starts = []
        """For each start of a program: its `args`, `env`, `cwd` and `pid`."""
        self.otherwise = HttpError(400, message="script ended")
        """The step that follows the script, for ever."""
        self.prices = PRICES
        self.hanging = threading.Event()
        self.closing = threading.Event()
        self._steps = deque()
        self._billed = []
        self._error = None
        self._lock = threading.Lock()
        self._servers = [_TcpServer(("127.0.0.1", 0), _Handler)]
        tcp = self._servers[0]
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{tcp.server_address[1]}"
        if tls:
            tcp.socket = tls.wrap_socket(tcp.socket, server_side=True)
        if path:
            self._servers.append(_UnixServer(str(path), _Handler))
        for server in self._servers:
            server.model = self
            threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    @property
    def bill(self):
        """What every reply so far has cost, also those that nobody read to the end."""
        counts = {
            "input": sum(step.input_tokens for step in self._billed),
            "output": sum(step.output_tokens for step in self._billed),
            "cached_input": sum(step.cached_tokens for step in self._billed),
            "cache_write": sum(step.written_tokens for step in self._billed),
        }
        micros = sum(Fraction(str(self.prices[kind])) * count for kind, count in counts.items())
        return Usage(sum(counts.values()), math.ceil(micros))

    def script(self, *steps):
        """Add steps. A function is called when its request arrives, and returns the step."""
        self._steps.extend(steps)

    def close(self):
        self.closing.set()
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def started(self, start):
        self.starts.append(start)
        self._error = None

    def next_step(self, body, headers):
        with self._lock:
            self.requests.append(body)
            self.headers.append(headers)
            if self._error:
                return self._error
            step = self._steps.popleft() if self._steps else self.otherwise
        step = step() if callable(step) else step
        if isinstance(step, HttpError):
            self._error = step
        elif isinstance(step, Reply):
            request = json.loads(body)
            limits = (request.get(name) or math.inf for name in _OUTPUT_LIMITS)
            read = len(body.encode()) // 4 if step.input_tokens is None else step.input_tokens
            step = replace(step, input_tokens=read, output_tokens=min(step.output_tokens, *limits))
            self._billed.append(step)
        return step


class _TcpServer(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 64

    def get_request(self):
        connection, address = super().get_request()
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connection, address


class _UnixServer(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        self._send(404, {})

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
        path, model = urlsplit(self.path).path, self.server.model
        if path == "/started":
            model.started(json.loads(body))
            self._send(200, {})
        elif path in _DIALECTS:
            self._play(model.next_step(body, self.headers), _DIALECTS[path], json.loads(body))
        else:
            self._send(404, {})

    def _play(self, step, dialect, request):
        as_json = {"content-type": "application/json"}
        if isinstance(step, Hang):
            self.server.model.hanging.set()
            self.server.model.closing.wait()
            self.close_connection = True
        elif isinstance(step, HttpError):
            error = {"type": step.type, "message": step.message, **step.details}
            body = json.dumps({"type": "error", "error": error})
            self._send(step.status, as_json | step.headers, body)
        else:
            whole, events = dialect(step, request)
            if request.get("stream"):
                self._stream(step, events)
            else:
                self._send(200, as_json, json.dumps(whole))

    def _stream(self, step, events):
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for event in events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            data = f"{name}data: {event if event == '[DONE]' else json.dumps(event)}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
            if step.pause:
                step.pause.wait(60)
            if step.breaks_off:
                self.close_connection = True
                return
        self.wfile.write(b"0\r\n\r\n")

    def _send(self, status, headers, body=""):
        self.send_response(status)
        for name, value in {**headers, "content-length": len(body.encode())}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body.encode())


def _new_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex}"


def _text_of(step):
    return step.text if isinstance(step, Say) else json.dumps(step.fields())


def _messages(step, request):
    """Like the other two dialects, it returns the whole reply, and the events that stream it."""
    offers_answer_tool = any(t.get("name") == "StructuredOutput" for t in request.get("tools", ()))
    match step:
        case Shell():
            name, arguments = "Bash", {"command": step.command}
        case Write():
            name, arguments = "Write", {"file_path": step.path, "content": step.text}
        case Call():
            name, arguments = step.name, step.arguments
        case Answer() if offers_answer_tool:
            name, arguments = "StructuredOutput", step.fields()
        case _:
            name = None
    if name:
        block = {"type": "tool_use", "id": _new_id("toolu"), "name": name, "input": arguments}
        empty = block | {"input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
    else:
        block = {"type": "text", "text": _text_of(step)}
        empty, delta = block | {"text": ""}, block | {"type": "text_delta"}
    read = {
        "input_tokens": step.input_tokens,
        "cache_read_input_tokens": step.cached_tokens,
        "cache_creation_input_tokens": step.written_tokens,
    }
    wrote = {"output_tokens": step.output_tokens}
    end = {"stop_reason": "tool_use" if name else "end_turn"}
    message = {"id": _new_id("msg"), "type": "message", "role": "assistant"}
    message |= {"model": request["model"], "content": [], "usage": read | {"output_tokens": 1}}
    return message | end | {"content": [block], "usage": read | wrote}, [
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": empty},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": end, "usage": wrote},
        {"type": "message_stop"},
    ]


def _responses(step, request):
    call = {"call_id": _new_id("call")}
    match step:
        case Shell():
            arguments = json.dumps({"cmd": step.command, "yield_time_ms": 30_000})
            item = {"type": "function_call", "name": "exec_command", "arguments": arguments, **call}
        case Write():
            added = "".join(f"+{line}\n" for line in step.text.splitlines())
            patch = f"*** Begin Patch\n*** Add File: {step.path}\n{added}*** End Patch"
            item = {"type": "custom_tool_call", "name": "apply_patch", "input": patch, **call}
        case Call():
            arguments = json.dumps(step.arguments)
            item = {"type": "function_call", "name": step.name, "arguments": arguments, **call}
        case _:
            item = {"type": "message", "role": "assistant", "id": _new_id("msg")}
            item["content"] = [{"type": "output_text", "text": _text_of(step)}]
    response = {"id": _new_id("resp"), "object": "response", "model": request["model"]}
    usage = _openai_usage(step, "input_tokens", "output_tokens")
    whole = response | {"status": "completed", "output": [item], "usage": usage}
    return whole, [
        {"type": "response.created", "response": response},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": whole},
    ]


def _chat_completions(step, request):
    match step:
        case Shell():
            name, arguments = "run_shell_command", {"command": step.command, "is_background": False}
        case Write():
            name, arguments = "write_file", {"file_path": step.path, "content": step.text}
        case Call():
            name, arguments = step.name, step.arguments
        case _:
            name = None
    message = {"role": "assistant", "content": None if name else _text_of(step)}
    if name:
        function = {"name": name, "arguments": json.dumps(arguments)}
        call = {"index": 0, "id": _new_id("call"), "type": "function", "function": function}
        message["tool_calls"] = [call]
    end = {"index": 0, "finish_reason": "tool_calls" if name else "stop"}
    usage = _openai_usage(step, "prompt_tokens", "completion_tokens")
    reply = {"id": _new_id("chatcmpl"), "created": 1, "model": request["model"]}
    chunk = reply | {"object": "chat.completion.chunk"}
    tells_usage = (request.get("stream_options") or {}).get("include_usage")
    whole = {"object": "chat.completion", "choices": [end | {"message": message}], "usage": usage}
    return reply | whole, [
        chunk | {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
        chunk | {"choices": [end | {"delta": {}}]},
        *([chunk | {"choices": [], "usage": usage}] if tells_usage else []),
        "[DONE]",
    ]


def _openai_usage(step, read_name, wrote_name):
    read = step.input_tokens + step.cached_tokens + step.written_tokens
    details = {"cached_tokens": step.cached_tokens, "cache_write_tokens": step.written_tokens}
    return {
        read_name: read,
        f"{read_name}_details": details,
        wrote_name: step.output_tokens,
        "total_tokens": read + step.output_tokens,
    }


_DIALECTS = {
    "/v1/messages": _messages,
    "/v1/responses": _responses,
    "/v1/chat/completions": _chat_completions,
}
_OUTPUT_LIMITS = ("max_tokens", "max_output_tokens", "max_completion_tokens")
