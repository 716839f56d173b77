"""A scripted host, a local stand-in for a chat service, and the monitor lane in small."""

import json
import shlex
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from loopx.service.notices.delivery import deliver
from loopx.state import alarms
from tests.support.waiting import wait_for

PATH_SECRET = "hook-5e1f0c9b77"


def says(**result):
    """A line of shell that writes a host's result."""
    return f'printf %s {shlex.quote(json.dumps(result))} > "$LOOPX_RESULT"'


def goal(work="true", reply=None, **fields):
    """A goal whose host runs `work`, or `reply` in a reply turn."""
    reply = reply or says(summary="All is well")
    command = f'if [ "$LOOPX_ACTION" = inbox_reply ]; then {reply}; else {work}; fi'
    host = {"kind": "command", "command": command}
    return {"id": "g", "objective": "Ship the parser", "host": host, **fields}


def gated(**fields):
    """One todo, then the gate `ship`, then another todo."""
    todos = [{"id": "port", "text": "Port it"}, {"id": "tag", "text": "Tag it", "after": ["ship"]}]
    gates = [{"id": "ship", "text": "Release it?", "after": ["port"]}]
    return goal(**{"todos": todos, "gates": gates, "accept": "true", **fields})


def hinted_notices(worker):
    store = worker.ledger.store
    alarms.ring_due_monitors(store)
    hints = store.redis.rpop(worker.settings.queue("monitors"), 1000) or []
    return [json.loads(json.loads(hint)["body"])[0][0] for hint in hints]


def answer_hints(worker):
    for notice_id in hinted_notices(worker):
        deliver(worker.ledger, notice_id)


def outbox(worker):
    store = worker.ledger.store
    return [json.loads(raw) for raw in store.redis.hvals(store.keys.outbox)]


def empty_outbox(worker):
    wait_for(lambda: (answer_hints(worker), not outbox(worker))[1], what="an empty outbox")


class Receiver:
    """Keeps each JSON body that is posted to it. `answers` are used up first, then it accepts."""

    def __init__(self):
        self.posts, self.answers, self.times = [], [], []
        self.awake = threading.Event()
        self.awake.set()
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                receiver.posts.append(json.loads(body))
                receiver.times.append(time.monotonic())
                receiver.awake.wait()
                status, answer = receiver.answers.pop(0) if receiver.answers else (200, {"code": 0})
                self.send_response(status)
                self.end_headers()
                self.wfile.write(json.dumps(answer).encode())

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        address = f"127.0.0.1:{self._server.server_port}/{PATH_SECRET}"
        self.webhook, self.apprise_url = f"http://{address}", f"json://{address}"

    @property
    def letters(self):
        """The title and text of each post, in Lark's form or in Apprise's."""
        return [_letter(post) for post in self.posts]

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.awake.set()
        self._server.shutdown()
        self._server.server_close()


def _letter(post):
    if "msg_type" not in post:
        return post["title"], post["message"]
    content = post["content"]["post"]["en_us"]
    ((element,),) = content["content"]
    assert element["tag"] == "text"
    return content["title"], element["text"]
