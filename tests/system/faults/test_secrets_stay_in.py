"""The fleet's secrets, looked for in every place where text ends up."""

import json
from contextlib import suppress
from urllib.parse import quote
from urllib.request import ProxyHandler, build_opener

from tests.support.fleet import CELERY
from tests.support.redis_server import RedisServer, free_port
from tests.support.waiting import wait_for
from tests.system.faults.rig import PATIENCE, Rig
from tests.system.faults.stage import new_repository

PASSWORD, API_TOKEN, HOSTS_OWN = "redis-pass-7f3a91", "api-token-52c8e0", "gh-token-d41b66"
SECRETS = (PASSWORD, API_TOKEN, HOSTS_OWN)

# It says the one secret that it was given in every way that it can: first failing, then not.
LEAKY_HOST = """
echo "$GH_TOKEN"; echo "$GH_TOKEN" >&2
test -e "$0/failed" || { touch "$0/failed"; exit 1; }
env > "$0/host.env"; cp "$LOOPX_REQUEST" "$0/request.json"; echo "$GH_TOKEN" > committed
printf '{"summary": "used %s"}' "$GH_TOKEN" > "$LOOPX_RESULT"
"""


def leaky_goal(folder):
    host = {"command": ["sh", "-c", LEAKY_HOST, str(folder)], "env": ["GH_TOKEN"]}
    tell = f'echo "$GH_TOKEN"; env > {folder}/'
    return {
        "id": "leaky",
        "objective": "Say it all",
        "workspace": str(new_repository(folder / "project")),
        "host": {"kind": "command", **host},
        "todos": [{"text": "Talk"}],
        "monitors": [{"id": "m", "command": f"{tell}probe.env", "every": "1s"}],
        **{check: f"{tell}{check}.env" for check in ("setup", "validate", "accept")},
    }


def page(port, path):
    opener = build_opener(ProxyHandler({}))
    with suppress(OSError), opener.open(f"http://127.0.0.1:{port}{path}", timeout=30) as reply:
        return reply.read().decode()
    return ""


def test_no_host_is_given_the_fleets_secrets_and_no_log_flower_page_or_export_has_any(tmp_path):
    with RedisServer("--requirepass", PASSWORD) as server:
        url, port = f"redis://:{PASSWORD}@127.0.0.1:{server.port}/0", free_port()
        env = {"LOOPX_REDIS_URL": url, "LOOPX_API_TOKEN": API_TOKEN, "GH_TOKEN": HOSTS_OWN}
        with Rig(tmp_path, server, **env, LOOPX_LOG_LEVEL="debug", LOOPX_LEASE_TTL="30s") as rig:
            flags = (f"--port={port}", "--logging=debug")
            rig.start([*CELERY, "flower", *flags], FLOWER_UNAUTHENTICATED_API="true")
            worker = rig.start_worker(flags=("--loglevel", "debug"))
            rig.start_beat()
            wait_for(lambda: '"status": true' in page(port, "/workers?json=1"), PATIENCE)
            rig.complete(rig.client.submit(leaky_goal(tmp_path)))
            wait_for(lambda: "validated_completion" in page(port, "/api/tasks"), PATIENCE)
            (name,) = wait_for(lambda: json.loads(page(port, "/api/workers?refresh=1")), PATIENCE)
            paths = ("/api/tasks", "/api/workers", "/broker", f"/worker/{quote(name)}", "/metrics")
            shown = {path: page(port, path) for path in paths}

            server.restart()  # Errors are where addresses get printed.
            worker.wait_for_log("Redis answers again")
            shown["export"] = "\n".join(rig.client.export())
            shown["logs"] = json.dumps(rig.client.logs("leaky"))
            shown["history"] = json.dumps(rig.client.history("leaky"))
            shown["status"] = json.dumps(rig.client.status())
            shown |= {" ".join(process.argv): process.log for process in rig.processes}

    assert all(shown.values())
    assert "[redacted]" in shown["logs"]
    assert [(where, s) for where, text in shown.items() for s in SECRETS if s in text] == []
    for program in ("host", "probe", "setup", "validate", "accept"):
        given = (tmp_path / f"{program}.env").read_text()
        assert HOSTS_OWN in given
        assert not any(text in given for text in (PASSWORD, API_TOKEN, f":{server.port}"))
    assert not any(secret in (tmp_path / "request.json").read_text() for secret in SECRETS)
