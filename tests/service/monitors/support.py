import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from loopx.model.change import Change
from loopx.service.worker.poll import poll
from loopx.state import alarms
from tests.support.inline import InlineWorker
from tests.support.waiting import wait_for


class PollingWorker(InlineWorker):
    def submit(self, folder=None, host="true", **fields):
        goal = {"id": "g", "objective": "Wait", "accept": "true", "host": {"command": host}}
        return self.client.submit(goal | ({"workspace": str(folder)} if folder else {}) | fields)

    def next_hint(self):
        """Tick, then take one poll's hint off the queue: its arguments, or None."""
        store, queues = self.ledger.store, alarms.queues(self.settings, "monitors")
        alarms.ring_due_monitors(store)
        while raw := next(filter(None, map(store.redis.rpop, queues)), None):
            message = json.loads(raw)
            if message["headers"]["task"] == "loopx.poll":
                args, kwargs, _ = json.loads(message["body"])
                return (*args, kwargs.get("tried", ()))
        return None

    def poll(self):
        """Wait for the next poll that is due, and make it."""

        def answer():
            outcome = (hint := self.next_hint()) and poll(self.runtime, *hint)
            return outcome != "not_due" and outcome

        return wait_for(answer, what="a poll")

    def poll_now(self, monitor_id, goal_id="g"):
        """Make the next poll, however far off it is."""
        snapshot = self.ledger.read(goal_id)
        snapshot.goal.find_monitor(monitor_id).due_at = 1
        self.ledger.commit(snapshot, Change(snapshot.goal, snapshot.now), None)
        return self.poll()

    def let_fall_behind(self, monitor_id, goal_id="g"):
        monitor = self.ledger.read(goal_id).goal.find_monitor(monitor_id)
        wait_for(lambda: self.ledger.store.now() > monitor.due_at + 2 * monitor.interval)

    def todo(self, todo_id, goal_id="g"):
        return next(todo for todo in self.client.goal(goal_id)["todos"] if todo["id"] == todo_id)

    def work(self, goal_id="g"):
        return [todo for todo in self.client.goal(goal_id)["todos"] if todo["kind"] == "work"]

    def kinds(self, goal_id="g"):
        return [event["kind"] for event in self.client.history(goal_id)]

    def run_files(self, goal_id="g"):
        runs = self.settings.runtime_root / "goals" / goal_id / "runs"
        return [json.loads(path.read_text()) for path in sorted(runs.glob("*.json"))]

    def alarm(self, monitor_id, goal_id="g"):
        """Where a poll's alarm is: "rung", a time, or None."""
        store, name = self.ledger.store, alarms.poll_alarm(goal_id, monitor_id)
        with store.redis.pipeline() as both:
            both.hexists(store.keys.hinted, name).zscore(store.keys.due_monitors, name)
            rung, due_at, due_v2 = both.zscore(store.keys.due_monitors_v2, name).execute()
        return "rung" if rung else due_at or due_v2


class Site:
    """A local HTTP server. `answer` gets the handler of each request."""

    def __init__(self, tls=None):
        self.closing = threading.Event()
        self.say(503, "pending")
        site = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                with suppress(OSError):
                    site.answer(self)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.port = self._server.server_port
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}/"
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)

    def say(self, status, body="", **headers):
        self.answer = lambda handler: respond(handler, status, body, **headers)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()


def respond(handler, status, body="", **headers):
    handler.send_response(status)
    for name, value in {"Content-Length": len(body.encode()), **headers}.items():
        handler.send_header(name, value)
    handler.end_headers()
    handler.wfile.write(body.encode())
