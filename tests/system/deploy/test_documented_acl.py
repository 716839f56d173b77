import re
import sys

from tests.support.certificates import self_signed
from tests.support.fleet import CELERY, REPOSITORY, Fleet
from tests.support.redis_server import RedisServer, free_port
from tests.support.waiting import wait_for

SEND = """
import json, sys
from loopx import app
print(app.send_task("loopx.goal.submit", [json.loads(sys.argv[1])]).get(60))
"""
GOAL = """{"id": "g", "objective": "Greet", "host": {"kind": "command", "command": "true"},
    "monitors": [{"id": "ci", "command": "true", "every": "1s"}],
    "todos": [{"text": "Greet", "after": ["ci"]}], "accept": "true"}"""


def test_a_fleet_runs_over_tls_as_the_acl_user_of_the_operators_page(tmp_path):
    page = (REPOSITORY / "docs" / "operating.md").read_text()
    rule = re.search("^ACL SETUSER .*", page, re.MULTILINE)[0].split()
    (cert, key), port = self_signed(tmp_path), free_port()
    tls = ("--tls-port", port, "--tls-cert-file", cert, "--tls-key-file", key)
    url = f"rediss://loopx:PASSWORD@127.0.0.1:{port}/0?ssl_ca_certs={cert}"

    with (
        RedisServer(*tls, "--tls-auth-clients", "no") as server,
        Fleet(tmp_path, LOOPX_REDIS_URL=url, LOOPX_NAMESPACE="loopx") as fleet,
    ):
        server.client.execute_command(*rule)
        fleet.start_beat()
        worker = fleet.start([*CELERY, "worker"])
        wait_for(lambda: " ready." in worker.log or server.client.acl_log(), 60)
        assert server.client.acl_log() == []
        assert fleet.run([sys.executable, "-c", SEND, GOAL]).stdout == "g\n", (
            server.client.acl_log()
        )
        assert fleet.client.wait("g", 60)["status"] == "complete"
        wait_for(lambda: fleet.client.overview()["beat"]["alive"])
        ping = fleet.run([*CELERY, "inspect", "ping", "--timeout", "30", "-d", _name(fleet)])
        assert "pong" in ping.stdout
        worker.terminate()

        assert worker.wait() == 0
        assert server.client.acl_log() == []


def _name(fleet):
    (worker,) = fleet.client.overview()["workers"]
    return worker["name"]
