import json
import re

import pytest
from prometheus_client.parser import text_string_to_metric_families

from loopx.model.limits import GOAL_BYTES, MB
from tests.web.goals import a_goal, gated, reporting


def fields_named(response):
    return [mistake["field"] for mistake in response.json()["mistakes"]]


def test_a_posted_goal_runs_and_can_be_read_back(api, worker):
    posted = api.post("/api/goals", json=a_goal(script="echo hello"))
    assert (posted.status_code, posted.json()["id"]) == (201, "docs")
    assert "Write it" in api.get("/api/goals/docs/prompt").text
    assert api.get("/api/goals/docs/should-run").json()["should_run"]
    assert api.get("/api/goals/docs/wait?timeout=0.01").json()["status"] == "active"

    worker.drain()

    assert api.get("/api/goals/docs/wait").json()["status"] == "complete"
    assert api.get(posted.headers["location"]).json() == worker.client.goal("docs")
    assert api.get("/api/goals?standing=complete").json()["total"] == 1
    assert api.get("/api/goals/docs/report").json()["acceptance"]["passed"]
    assert "hello" in api.get("/api/goals/docs/logs").json()["chunks"][0]["text"]
    assert [goal["id"] for goal in api.get("/api/status").json()["goals"]] == ["docs"]
    assert len(api.get("/api/summaries?goal_id=docs&goal_id=gone").json()) == 1
    assert api.delete("/api/goals/docs").status_code == 204
    assert api.get("/api/goals/docs").status_code == 404


def test_a_goal_is_steered_and_the_history_says_by_whom(api, worker):
    api.headers = {**api.headers, "X-LoopX-Actor": "Zoë".encode()}
    api.post("/api/goals", json=gated())
    assert api.post("/api/goals/docs/pause").json()["status"] == "paused"
    assert api.patch("/api/goals/docs/quota", json={"usd": 3}).json()["quota"]["usd"] == 3
    for verb in ("done", "drop"):
        todo = api.post("/api/goals/docs/todos", json={"text": f"To be {verb}"}).json()["id"]
        assert api.post(f"/api/goals/docs/todos/{todo}/{verb}").status_code == 200
    api.post("/api/goals/docs/resume")
    api.post("/api/goals/docs/retry")
    worker.drain()
    assert [gate["id"] for gate in api.get("/api/gates").json()] == ["ship"]
    api.post("/api/goals/docs/gates/ship/reject", json={"note": "Not yet"})
    assert api.post("/api/goals/docs/cancel").json()["status"] == "cancelled"

    acts = {event["kind"] for event in worker.client.history("docs") if event.get("by") == "Zoë"}
    assert acts >= {"submitted", "paused", "quota_set", "todo_done", "todo_dropped", "resumed"}
    assert acts >= {"retried", "gate", "cancelled"}


def test_pools_preferences_and_feedback_are_kept(api, worker):
    api.post("/api/goals", json=a_goal())
    worker.drain()
    api.patch("/api/pools/team", json={"turns": 7})
    assert api.get("/api/pools").json()[0]["turns"] == 7

    advice = {"text": "Be brief", "scope": "all", "expires": 600}
    preference = api.post("/api/preferences", json=advice).json()["id"]
    turn = next(e for e in api.get("/api/goals/docs/history").json() if e["kind"] == "turn")
    rating = {"text": "Well done", "good": True}
    api.post(f"/api/goals/docs/turns/{turn['turn_key']}/feedback", json=rating)
    assert api.delete(f"/api/preferences/{preference}").status_code == 204
    assert [each["text"] for each in api.get("/api/preferences").json()] == ["Well done"]


def test_a_repeated_request_applies_once_and_a_different_one_is_not_lost(api):
    api.post("/api/goals", json=a_goal())
    for text in ("one", "one", "two"):
        sent = api.post(
            "/api/goals/docs/inbox", json={"text": text}, headers={"Idempotency-Key": "k"}
        )
        assert sent.status_code == 201
    assert [each["text"] for each in api.get("/api/goals/docs/inbox").json()] == ["one", "two"]


def test_a_todos_fields_may_be_in_any_letter_case(api):
    api.post("/api/goals", json=a_goal())
    added = api.post("/api/goals/docs/todos", json={"TEXT": "More", "Id": "more"})
    assert (added.status_code, added.json()) == (201, {"id": "more"})


def test_a_webhook_turns_any_body_into_one_todo(api, client):
    monitors = [{"id": "ci", "on_change": "Fix CI"}, {"id": "deploy"}]
    api.post("/api/goals", json=a_goal(monitors=monitors, todos=[]))
    for _ in range(2):
        fed = api.post(
            "/api/goals/docs/monitors/ci",
            content=b"build 7 is red \xff\x00",
            headers={"Idempotency-Key": "delivery-1"},
        )
        assert fed.status_code == 200, fed.text
    assert api.post("/api/goals/docs/monitors/deploy").status_code == 200
    assert api.post("/api/goals/docs/monitors/nope").status_code == 404

    todos = client.goal("docs")["todos"]
    [follow_up] = [todo for todo in todos if todo["kind"] == "work"]
    assert "build 7 is red" in follow_up["text"]
    assert [todo["id"] for todo in todos if todo["status"] == "done"] == ["deploy"]
    assert [event["kind"] for event in client.history("docs")].count("monitor") == 2


def test_a_webhook_can_report_state_so_that_only_a_new_body_counts(api, client):
    api.post("/api/goals", json=a_goal(monitors=[{"id": "ci", "on_change": "Fix"}], todos=[]))
    open_todos = []
    for body in ("green", "green", "red"):
        api.post("/api/goals/docs/monitors/ci?material_change=false", content=body)
        open_todos.append(len(client.goal("docs")["todos"]))
    assert open_todos == [1, 1, 2]
    assert api.post("/api/goals/docs/monitor-poll", json={"todo_id": "ci"}).status_code == 200


def test_an_export_brings_a_removed_goal_back(api):
    api.post("/api/goals", json=a_goal())
    export = api.get("/api/export").content
    api.delete("/api/goals/docs")
    assert api.post("/api/import", content=export).json()["goals"] == 1
    assert api.get("/api/goals/docs").json()["objective"] == "Write the docs"


MISTAKES = [
    ("POST /api/goals", json.dumps(a_goal(quota={"turns": -1})), 422, "quota.turns"),
    ("POST /api/goals", json.dumps(a_goal(objectve="x")), 422, "objectve"),
    ("POST /api/goals", "{oops", 422, "body"),
    ("POST /api/goals", b"\xff\xfe\x00", 422, "body"),
    ("POST /api/goals", "[]", 422, "body"),
    ("PATCH /api/goals/docs/quota", '{"usd": 1, "usd": 100}', 422, "body"),
    ("POST /api/import", "", 422, "body"),
    ("POST /api/import", b"\x00\x81\xff", 422, "body"),
    ("POST /api/goals", "[" * 100_000, 422, "body"),
    ("POST /api/goals/docs/todos", '{"text": "x", "goal_id": "y"}', 422, "goal_id"),
    ("POST /api/goals/docs/todos", '{"text": "x", "after": ["nope"]}', 404, "after"),
    ("POST /api/goals/docs/inbox", '{"text": 5}', 422, "text"),
    ("POST /api/goals/docs/inbox", "", 422, "text"),
    ("PATCH /api/goals/docs/quota", '{"usd": NaN}', 422, "usd"),
    ("PATCH /api/pools/team", '{"name": "x"}', 422, "name"),
    ("POST /api/goals/docs/gates/ship/approve", "", 409, "gate_id"),
    ("POST /api/goals/nope/pause", "", 404, "goal_id"),
    ("GET /api/goals/nope/should-run", "", 404, "goal_id"),
    ("GET /api/goals/%00", "", 422, "goal_id"),
    ("GET /api/goals?limit=many", "", 422, "limit"),
    ("GET /api/goals?standing=sitting", "", 422, "standing"),
    ("GET /api/goals/docs/logs?after=" + "9" * 30, "", 422, "after"),
]


def test_a_mistake_is_a_4xx_that_names_the_field(api):
    api.post("/api/goals", json=gated())
    for request, body, status, field in MISTAKES:
        answer = api.request(*request.split(), content=body)
        assert (answer.status_code, fields_named(answer)) == (status, [field]), request


def test_no_value_in_any_field_of_any_body_is_a_500(api):
    document = api.get("/openapi.json").json()
    api.post("/api/goals", json=gated(monitors=[{"id": "ci"}]))
    odd_values = ["\ud800\x00", 10**400, [{}], {"\ud800": None}, True, ""]
    valid = {**a_goal("other"), "text": "x", "good": True, "todo_id": "ci"}
    valid |= {"name": "ann", "role": "viewer", "note": "x"}
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            named = re.search(r"schemas/(\w+)", str(operation.get("requestBody")))
            if not named or path == "/api/try-checks":  # Its body is that of /api/goals.
                continue
            names = document["components"]["schemas"][named[1]]["properties"]
            usual = {name: valid[name] for name in names if name in valid}
            for body in [{**usual, name: value} for name in names for value in odd_values]:
                url = re.sub("{.*?}", "docs", path)
                answer = api.request(method, url, content=json.dumps(body))
                assert answer.status_code < 500, (path, body)


@pytest.mark.parametrize("chunked", [False, True])
def test_a_body_past_the_limit_is_refused(api, chunked):
    limits = {"/api/goals": GOAL_BYTES, "/sign-in": MB}
    for path, limit in limits.items():
        body = b" " * (limit + 1)
        content = iter([body]) if chunked else body
        answer = api.post(path, content=content, headers={"Accept": "application/json"})
        assert (answer.status_code, fields_named(answer)) == (413, ["body"]), path


def test_every_documented_route_but_the_health_check_needs_the_token(api, stranger):
    paths = api.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path in paths for method in paths[path]]
    for headers in ({}, {"Authorization": "Bearer wröng".encode()}):
        answered = {
            path
            for method, path in [*routes, ("get", "/openapi.json")]
            if stranger.request(method, re.sub("{.*?}", "x", path), headers=headers).status_code
            not in (401, 429)
        }
        assert answered == {"/healthz"}
    assert len(routes) > 30


def test_the_openapi_document_describes_a_goal_and_has_no_loose_reference(api):
    text = api.get("/openapi.json").text
    schemas = json.loads(text)["components"]["schemas"]
    assert schemas["GoalFields"]["required"] == ["id", "objective", "host"]
    assert set(re.findall(r'"\$ref":"[^"]*/([^"/]+)"', text)) <= schemas.keys()
    assert api.get("/docs").status_code == 404


def test_metrics_count_turns_spend_and_causes_with_no_series_for_a_goal(api, worker):
    script = reporting(usage={"tokens": 100, "usd": 0.25})
    for goal in (a_goal("first", script), gated("second", script=script)):
        api.post("/api/goals", json=goal)
    worker.drain()

    text = api.get("/metrics").text
    samples = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert samples["loopx_turns_total", "validated_completion"] == 2
    assert samples["loopx_turns_total", "host_failure"] == 0
    assert (samples["loopx_spent_usd_total",], samples["loopx_spent_tokens_total",]) == (0.5, 200)
    assert samples["loopx_goals", "complete"] == samples["loopx_goals_blocked", "gate"] == 1
    buckets = [count for key, count in samples.items() if key[0].endswith("_bucket")]
    assert buckets == sorted(buckets)
    assert buckets[-1] == samples["loopx_queue_delay_seconds_count",] >= 2
    assert samples["loopx_workers",] == 1
    assert samples["loopx_last_tick_age_seconds",] < 60
    assert not re.search('"(first|second)"', text)


def test_an_idempotency_key_is_stored_as_release_2512737_stored_it(api, worker):
    api.post("/api/goals", json=a_goal("g"))
    api.post("/api/goals/g/pause", headers={"Idempotency-Key": "k"})
    operations = worker.ledger.keys.part("operations", "g")
    assert worker.ledger.store.fetch(
        "ZSCORE", operations, "request/7b2ed4973e93294b0c093546d5bc7cce"
    )


def test_an_action_on_what_has_changed_since_it_was_shown_is_refused(api, client):
    def goal(question, **fields):
        return a_goal(gates=[{"id": "go", "text": question}], **fields)

    held = [{"id": "write", "text": "Write it", "after": ["go"]}]
    client.submit(goal("Deploy to staging?"))
    client.set_pool("team", turns=5)
    cases = [
        (
            "POST /api/goals/docs/gates/go/approve",
            lambda: api.get("/api/gates").json()[0]["version"],
            {},
            [
                lambda: client.submit(goal("Deploy to production?")),
                lambda: client.submit(goal("Deploy to production?", todos=held)),
            ],
        ),
        (
            "PATCH /api/goals/docs/quota",
            lambda: api.get("/api/goals/docs").json()["quota_version"],
            {"turns": 3},
            [lambda: client.set_quota("docs", turns=100)],
        ),
        (
            "PATCH /api/pools/team",
            lambda: api.get("/api/pools").json()[0]["version"],
            {"turns": 3},
            [lambda: client.set_pool("team", turns=100)],
        ),
    ]
    for request, version, body, changes in cases:
        for change in changes:
            shown = version()
            change()
            present = version()
            late = api.request(*request.split(), json={**body, "if_version": shown})
            assert (late.status_code, fields_named(late)) == (409, ["if_version"]), request
            assert version() == present
        answer = api.request(*request.split(), json={**body, "if_version": version()})
        assert answer.status_code == 200, request
    assert (client.gates(), client.goal("docs")["quota"]["turns"]) == ([], 3)


def test_a_template_is_stored_and_steered_as_a_trigger(api):
    posted = api.post("/api/goals", json=a_goal("nightly", trigger={"every": "6h"}))
    assert (posted.status_code, posted.json()["every"]) == (201, "6h")
    assert api.post("/api/triggers/nightly/pause").json()["status"] == "paused"
    assert api.post("/api/triggers/nightly/resume").json()["status"] == "active"
    assert api.delete("/api/triggers/nightly").status_code == 204
    assert api.get("/api/triggers").json() == api.get("/api/goals").json()["goals"] == []
