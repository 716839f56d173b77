import urllib.request
from contextlib import suppress

import psutil
import pytest
from celery import Celery

from tests.support.certificates import self_signed
from tests.support.fleet import CELERY, Fleet
from tests.support.redis_server import RedisServer, free_port
from tests.support.waiting import wait_for
from tests.web.goals import a_goal
from tests.workers import rig as probes


def test_worker_and_beat_start_beside_a_users_modules_of_the_same_names(tmp_path):
    for name in ("workers", "beat_schedule", "celeryconfig"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('not ours')")
    with Fleet(tmp_path, PYTHONPATH=None) as fleet:
        assert fleet.start_worker().alive
        assert fleet.start_beat().alive


@pytest.mark.parametrize(
    ("flags", "env", "named"),
    [
        ((), {"LOOPX_LEASE_TTL": "soon"}, "LOOPX_LEASE_TTL"),
        ((), {"LOOPX_REDIS_URL": "redis://:hunter2/x@127.0.0.1"}, "LOOPX_REDIS_URL"),
        (("-P", "solo"), {}, "--pool"),
    ],
)
def test_a_bad_setting_gets_one_line(fleet, flags, env, named):
    refusal = fleet.run([*CELERY, "worker", *flags], timeout=30, **env)
    [line] = refusal.stderr.splitlines()
    assert (refusal.returncode, named in line, "hunter2" in line) == (2, True, False)


def test_an_acl_user_over_tls_works_and_flower_shows_no_password(tmp_path):
    (cert, key), port, web = self_signed(tmp_path), free_port(), free_port()
    tls = ("--tls-port", port, "--tls-cert-file", cert, "--tls-key-file", key)
    user = ("--user", "ann", "on", ">hunter2/@", "~*", "&*", "+@all")
    url = f"rediss://ann:hunter2%2F%40@127.0.0.1:{port}/0?ssl_ca_certs={cert}"

    def page(path):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with suppress(OSError), opener.open(f"http://127.0.0.1:{web}{path}") as reply:
            return reply.read().decode()
        return ""

    with (
        RedisServer(*tls, "--tls-auth-clients", "no", *user) as server,
        probes.Rig(tmp_path, server, LOOPX_REDIS_URL=url) as rig,
    ):
        worker = rig.worker(LOOPX_LOG_LEVEL="debug")
        assert rig.ask("hello") == "hello"
        assert "traced hello" in worker.log
        flower = rig.start(
            [*probes.CELERY, "flower", f"--port={web}"], FLOWER_UNAUTHENTICATED_API=1
        )
        wait_for(lambda: "accept_content" in page("/api/workers?refresh=1"))
        assert rig.settings.queue("turns") in page("/broker")
        assert "hunter2" not in page("/broker") + page("/api/workers") + worker.log + flower.log
        sockets = psutil.Process(flower.pid).net_connections()
        assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}


def test_tasks_of_the_table_answer_a_plain_celery_and_keep_a_token_out_of_the_log(fleet):
    worker, url = fleet.start_worker(flags=["--loglevel=info"]), fleet.settings.redis_url
    with Celery(broker=url, backend=url, set_as_current=False) as app:

        def call(task, *args, **kwargs):
            queue = fleet.settings.queue("control")
            return app.send_task(f"loopx.{task}", args, kwargs, queue=queue).get(timeout=90)

        secret = call("token.create", "ci", role="viewer", by="ann")["token"]
        assert [each["created_by"] for each in call("token.list")] == ["ann"]
        fleet.client.wait(call("goal.submit", a_goal()), 90)
        assert call("report", "1h")["finished"] == 1
        assert call("prune", older_than=0, dry_run=True)["pruned"] == ["docs"]
        with pytest.raises(Exception, match="on_output"):
            call("goal.land", "docs", on_output="print")
    assert "loopx.token.create" in worker.log
    assert secret[-48:] not in worker.log
