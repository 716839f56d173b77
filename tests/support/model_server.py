"""A scripted stand-in for the model APIs behind Claude Code and Codex.

A script is a list of steps, and each request of an agent program takes the next one. The same
script serves either program.
"""

import contextlib
import json
import socketserver
import threading
import uuid
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler


@dataclass(kw_only=True)
class Reply:
    """A response of the model. The default costs 100 tokens."""

    input_tokens: int = 80
    output_tokens: int = 20
    cached_tokens: int = 0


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

    def fields(self):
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


class ModelServer(socketserver.ThreadingUnixStreamServer):
    """Listens on a Unix socket, which can be reached from inside a network namespace."""

    daemon_threads = True

    def __init__(self, path):
        super().__init__(str(path), _Handler)
        self.requests = []
        """The body of each request for a response, as text."""
        self.starts = []
        """For each start of a program: its `args`, `env`, `cwd` and `pid`."""
        self.hanging = threading.Event()
        self.closing = threading.Event()
        self._steps = deque()
        self._error = None
        self._lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def script(self, *steps):
        """Add steps. A function is called when its request arrives, and returns the step."""
        self._steps.extend(steps)

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def started(self, start):
        self.starts.append(start)
        self._error = None

    def next_step(self, body):
        with self._lock:
            self.requests.append(body)
            if self._error:
                return self._error
            step = self._steps.popleft() if self._steps else HttpError(400, message="script ended")
        step = step() if callable(step) else step
        if isinstance(step, HttpError):
            self._error = step
        return step


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
        path = self.path.partition("?")[0]
        with contextlib.suppress(ConnectionError):
            if path == "/started":
                self.server.started(json.loads(body))
                self._send(200, {})
            elif path in _DIALECTS:
                self._play(self.server.next_step(body), _DIALECTS[path], json.loads(body))
            else:
                self._send(404, {})

    def _play(self, step, dialect, request):
        if isinstance(step, Hang):
            self.server.hanging.set()
            self.server.closing.wait()
        elif isinstance(step, HttpError):
            error = {"type": step.type, "message": step.message, **step.details}
            body = json.dumps({"type": "error", "error": error})
            self._send(step.status, {"content-type": "application/json", **step.headers}, body)
        else:
            events = dialect(step, request)
            body = "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events)
            self._send(200, {"content-type": "text/event-stream"}, body)

    def _send(self, status, headers, body=""):
        self.send_response(status)
        for name, value in {**headers, "content-length": len(body.encode())}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body.encode())


def _new_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex}"


def _anthropic_events(step, request):
    if isinstance(step, Say):
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": step.text}
    else:
        match step:
            case Shell():
                name, arguments = "Bash", {"command": step.command}
            case Write():
                name, arguments = "Write", {"file_path": step.path, "content": step.text}
            case _:
                name, arguments = "StructuredOutput", step.fields()
        block = {"type": "tool_use", "id": _new_id("toolu"), "name": name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
    usage = {
        "input_tokens": step.input_tokens,
        "cache_read_input_tokens": step.cached_tokens,
        "output_tokens": 1,
    }
    message = {"id": _new_id("msg"), "type": "message", "role": "assistant", "content": []}
    return [
        {
            "type": "message_start",
            "message": {**message, "model": request["model"], "usage": usage},
        },
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "end_turn" if isinstance(step, Say) else "tool_use"},
            "usage": {"output_tokens": step.output_tokens},
        },
        {"type": "message_stop"},
    ]


def _openai_events(step, _request):
    call = {"call_id": _new_id("call")}
    match step:
        case Shell():
            arguments = json.dumps({"cmd": step.command, "yield_time_ms": 30_000})
            item = {"type": "function_call", "name": "exec_command", "arguments": arguments, **call}
        case Write():
            added = "".join(f"+{line}\n" for line in step.text.splitlines())
            patch = f"*** Begin Patch\n*** Add File: {step.path}\n{added}*** End Patch"
            item = {"type": "custom_tool_call", "name": "apply_patch", "input": patch, **call}
        case _:
            text = step.text if isinstance(step, Say) else json.dumps(step.fields())
            content = [{"type": "output_text", "text": text}]
            item = {
                "type": "message",
                "role": "assistant",
                "id": _new_id("msg"),
                "content": content,
            }
    read = step.input_tokens + step.cached_tokens
    usage = {
        "input_tokens": read,
        "input_tokens_details": {"cached_tokens": step.cached_tokens},
        "output_tokens": step.output_tokens,
        "total_tokens": read + step.output_tokens,
    }
    response = {"id": _new_id("resp")}
    return [
        {"type": "response.created", "response": response},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {**response, "usage": usage}},
    ]


_DIALECTS = {"/v1/messages": _anthropic_events, "/v1/responses": _openai_events}
