"""Running as a service: `loopx up`, `serve`, `mcp` and `doctor`."""

import errno
import socket
import sys
import time
from contextlib import suppress

import msgspec

from loopx.cli.call import FAILED, Answer, Call, Document
from loopx.cli.local.children import CELERY, PYTHON, Children, stop_signals
from loopx.cli.render import wording
from loopx.cli.render.output import fields, print_json, say, table, warn
from loopx.errors import BadInput, LoopXError, Unavailable
from loopx.model.units import SECOND
from loopx.settings import load_settings
from loopx.web.token import api_token

LOOPBACK = "127.0.0.1"

_TEND_SECONDS = 0.2
_WEB_PATIENCE_SECONDS = 5
_SIGN_IN = "print it with `loopx token`"


def up(call: Call) -> Answer:
    port, flower_port = call.args.port, call.args.flower_port
    if port == flower_port:
        raise BadInput.at("--flower-port", f"{port} is the web server's too. Choose another")
    _require_free(port, "--port")
    _require_free(flower_port, "--flower-port")
    settings = call.client.settings
    call.client.overview()  # An unreachable Redis is one error here, and not four in the logs.
    api_token(settings)
    children, grace = Children(settings, "up"), settings.shutdown_grace / SECOND
    children.add_worker_and_beat(call.args.concurrency, grace)
    children.add("flower", (*CELERY, "flower", f"--address={LOOPBACK}", f"--port={flower_port}"))
    serving = (*PYTHON, "loopx", "serve", "--port", str(port))
    children.add("web server", serving, _WEB_PATIENCE_SECONDS)
    with stop_signals() as signals, children.running(hurry=lambda: len(signals) > 1):
        announced = False
        while not signals:
            warn(*children.tend())
            if not announced and (announced := _is_up(call, children)):
                _announce(call, children)
            time.sleep(_TEND_SECONDS)
        with suppress(OSError):  # After SIGHUP, there is no terminal to tell.
            left = wording.seconds(grace)
            warn(f"Stopping. Running turns get {left} to finish; Ctrl-C again stops them at once.")
    return Answer(None, ["Stopped."])


def serve(call: Call) -> Answer:
    from loopx.web import server

    host, port = call.args.host, call.args.port
    _require_free(port, "--port", host)
    api_token(call.client.settings)
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    if call.as_json:
        print_json({"url": url})
    else:
        say(f"Serving on {url}. It asks for a token: {_SIGN_IN}.", to=sys.stderr)
    server.serve(call.client, host, port)
    return Answer(None)


def mcp(call: Call) -> Answer:
    from loopx.mcp import server

    server.serve(call.client, call.args.role)
    return Answer(None)


def doctor(_: Call) -> Answer:
    from loopx.service.doctor import examine

    findings = examine(load_settings())
    rows: list[tuple[str, str, str]] = []
    for finding in findings:
        rows.append((finding.status, finding.check, finding.detail))
        if finding.fix:
            rows.append(("", "", f"Fix: {finding.fix}"))
    problems = sum(finding.status == "problem" for finding in findings)
    verdict = f"{wording.count(problems, 'problem')} to fix." if problems else "No problem found."
    document = {"ok": not problems, "checks": msgspec.to_builtins(findings)}
    return Answer(document, [*table(rows, fit=False), "", verdict], FAILED if problems else 0)


def _require_free(port: int, flag: str, host: str = LOOPBACK) -> None:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host, port), family=family).close()
    except (OSError, TypeError) as error:  # TypeError: a name that cannot be encoded.
        if isinstance(error, OSError) and error.errno == errno.EADDRINUSE:
            advice = f"Stop what is using it, or choose another with {flag}"
            raise LoopXError(f"Port {port} on {host} is in use. {advice}") from None
        raise LoopXError(f"Cannot listen on {host}, port {port}: {error}") from None


def _is_up(call: Call, children: Children) -> bool:
    try:
        for port in (call.args.port, call.args.flower_port):
            socket.create_connection((LOOPBACK, port), timeout=1).close()
        workers = call.client.overview()["workers"]
    except (OSError, Unavailable):
        return False
    return any(worker["name"] == children.worker_name for worker in workers)


def _announce(call: Call, children: Children) -> None:
    found: Document = {
        "url": f"http://{LOOPBACK}:{call.args.port}",
        "flower_url": f"http://{LOOPBACK}:{call.args.flower_port}",
        "worker": children.worker_name,
        "logs": f"{children.logs / children.label}-*.log",
    }
    if call.as_json:
        return print_json(found)
    facts = [
        ("Pages and API", found["url"]),
        ("Token", _SIGN_IN),
        ("Flower", found["flower_url"]),
        ("Worker", f"{found['worker']}, with {wording.count(call.args.concurrency, 'slot')}"),
        ("Logs", found["logs"]),
    ]
    return say("LoopX is up.", *fields(facts), "Ctrl-C stops it. Next: loopx goal add goal.toml")
