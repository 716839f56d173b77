import json
import sys

import httpx
import pytest
from playwright.sync_api import expect

from tests.support.redis_server import free_port
from tests.support.waiting import wait_for
from tests.web.browser import sign_in
from tests.web.goals import a_goal, gated, reporting
from tests.web.programs import start_web, wait_until_up

pytestmark = pytest.mark.browser

SENDER = """
import json, sys
from celery import Celery

url, queue = sys.argv[1:]
app = Celery(broker=url, backend=url)
print(app.send_task("loopx.goal.submit", [json.load(sys.stdin)], queue=queue).get(60))
assert "loopx" not in sys.modules
"""


def test_goals_from_http_and_celery_complete_and_show_in_flower_metrics_and_the_page(fleet, page):
    flower_port = free_port()
    flower = f"http://127.0.0.1:{flower_port}"
    up, site = start_web(fleet, "up", "--flower-port", flower_port)
    up.wait_for_log("LoopX is up.")
    wait_until_up(up, f"{flower}/healthcheck")
    token = fleet.loopx("token").stdout.strip()
    script = reporting(usage={"usd": 0.25})
    headers = {"Authorization": f"Bearer {token}"}

    with httpx.Client(base_url=site, headers=headers, timeout=90, trust_env=False) as api:
        # Flower lists only what happens once it is listening.
        wait_for(lambda: api.get(f"{flower}/workers?json=1").json()["data"], 60)
        assert api.post("/api/goals", json=gated("over-http", script=script)).status_code == 201
        sender = [sys.executable, "-c", SENDER, fleet.server.url, fleet.settings.queue("control")]
        sent = fleet.run(sender, input=json.dumps(a_goal("by-celery", script)))
        assert sent.stdout.strip() == "by-celery", sent.stderr

        sign_in(page, site, token)
        page.get_by_role("button", name="Approve").click()
        for goal_id in ("over-http", "by-celery"):
            assert api.get(f"/api/goals/{goal_id}/wait").json()["status"] == "complete"
            expect(page.get_by_role("row", name=goal_id)).to_contain_text("Complete")

        metrics = api.get("/metrics").text.splitlines()
        assert 'loopx_turns_total{result="validated_completion"} 2.0' in metrics
        assert 'loopx_goals{standing="complete"} 2.0' in metrics
        assert "loopx_spent_usd_total 0.5" in metrics

    page.goto(f"{flower}/tasks")
    turns = page.get_by_role("row").filter(has_text="loopx.turn")
    outcome = "{'result': 'validated_completion', 'todo': 'write'"  # The list clips the rest.
    for goal_id in ("over-http", "by-celery"):
        expect(turns.filter(has_text=f'["{goal_id}"]').filter(has_text=outcome)).to_be_visible()
    expect(page.get_by_role("row").filter(has_text="loopx.goal.submit")).to_have_count(1)
    expect(page.get_by_role("row").filter(has_text="loopx.tick")).to_have_count(0)

    up.interrupt()
    assert up.wait() == 0
