import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from loopx.errors import BadInput
from loopx.inputs import goal_fields
from loopx.inputs.commands import parse_limits, parse_message, parse_name, parse_todo
from loopx.inputs.goal import parse_goal
from loopx.model import limits
from loopx.model.budget import Quota
from loopx.model.spec import (
    GoalSpec,
    HostSpec,
    MetricSpec,
    Prices,
    ReviewSpec,
    SandboxSpec,
    Submission,
    TodoSpec,
    TriggerSpec,
)
from loopx.model.text import id_for_text

SMALLEST = {"id": "g", "objective": "Do it", "host": "claude"}


def goal(**fields):
    return parse_goal(SMALLEST | fields)


def mistakes(**fields):
    with pytest.raises(BadInput) as refusal:
        goal(**fields)
    return dict(refusal.value.mistakes)


def test_three_fields_make_a_goal():
    assert goal(accept="Human") == Submission("g", GoalSpec("Do it", HostSpec("claude")))


def test_limits_are_read_as_people_write_them():
    quota = {"USD": "$5", "tokens": "2M", "turns": "unlimited", "window": "Total"}
    assert goal(quota=quota).spec.quota == Quota(turns=None, tokens=2_000_000, micros=5_000_000)


def test_hosts_keep_their_own_settings():
    codex = {"kind": "Codex", "prices": {"input": 1.25, "output": 10}}
    assert goal(host=codex, quota={"usd": 1}).spec.host.prices == Prices(1_250_000, 10_000_000)
    assert goal(host={"callable": "a.b:c"}).spec.host.kind == "python"
    assert goal(host={"kind": "aider", "options": {"n": [1]}}).spec.host.options == {"n": [1]}


def test_ids_texts_and_schedules_are_filled_in():
    work, monitor, gate = goal(gates=["Ship?"], monitors=[{"command": "./ci"}], todos="Fix").todos
    assert work == TodoSpec(id_for_text("Fix"), "Fix")
    assert (monitor.text, monitor.monitor.every) == ("Wait for ./ci", 60_000)
    assert (gate.id, gate.kind) == (id_for_text("Ship?"), "gate")


def test_a_monitor_expires_after_a_while_or_at_a_time():
    monitors = [{"id": "a", "expires": "1h"}, {"id": "b", "expires": "2030-01-01 02:00 +02:00"}]
    first, second = (todo.monitor for todo in goal(monitors=monitors).todos)
    assert (first.expires_after, second.expires_at) == (3_600_000, 1_893_456_000_000)


def test_one_refusal_has_mistakes_in_fields_and_across_them():
    todos = [{"id": "build", "text": "x", "priority": 9}, {"text": "y", "after": "biuld"}]
    found = mistakes(
        acept="true",
        todos=todos,
        host={"kind": "acp", "command": "a"},
        quota={"usd": 1, "turns": -1},
    )
    assert set(found) == {
        "acept",
        "todos[0].priority",
        "todos[1].after",
        "quota.turns",
        "host.meter",
    }
    assert 'Did you mean "accept"?' in found["acept"]
    assert 'Did you mean "build"?' in found["todos[1].after"]


@pytest.mark.parametrize(
    ("fields", "place"),
    [
        *(({"id": bad}, "id") for bad in ("../x", "-x", "a..b", "a.", "a.lock", "é", "x" * 101)),
        ({"ID": "h"}, "ID"),
        ({"after": "g"}, "after"),
        ({"objective": "a\0"}, "objective"),
        ({"objective": "a\ud800"}, "objective"),
        ({"check_timeout": 0}, "check_timeout"),
        ({"workspace": "here"}, "workspace"),
        ({"workspace": "ext::true"}, "workspace"),
        ({"workspace": "--upload-pack=x:y"}, "workspace"),
        ({"workspace": "ssh://-oX/y"}, "workspace"),
        ({"workspace": "/w", "base": "--all"}, "base"),
        ({"workspace": "/w", "copy": "a/../../b"}, "copy[0]"),
        ({"protect": "/etc"}, "protect[0]"),
        ({"todos_from": "TODO.md"}, "todos_from"),
        ({"host": "cluade"}, "host.kind"),
        ({"host": "command"}, "host.command"),
        ({"host": {"command": "x", "model": "m"}}, "host.model"),
        ({"host": {"command": "x", "env": "LOOPX_REDIS_URL"}}, "host.env[0]"),
        ({"quota": {"compute": 1.5}}, "quota.compute"),
        ({"quota": {"usd": float("nan")}}, "quota.usd"),
        ({"quota": {"usd": "1,5"}}, "quota.usd"),
        ({"quota": {"tokens": "2.000"}}, "quota.tokens"),
        ({"quota": {"window": "1M"}}, "quota.window"),
        ({"todos": ["a", " a"]}, "todos[1]"),
        ({"todos": ["a"] * (limits.TODOS + 1)}, "todos"),
        ({"gates": [{"id": "a"}, {"id": "a"}]}, "gates[1].id"),
        ({"gates": [{"id": "accept"}]}, "gates[0].id"),
        ({"monitors": [{"file": "f", "command": "c"}]}, "monitors[0].file"),
        ({"monitors": [{"id": "m", "every": 5}]}, "monitors[0].every"),
        ({"monitors": [{"file": "f", "cron": "61 * * * *"}]}, "monitors[0].cron"),
        ({"monitors": [{"file": "f", "timezone": "Mars"}]}, "monitors[0].timezone"),
        ({"monitors": [{"file": "f", "expires": "2030-01-01"}]}, "monitors[0].expires"),
        (
            {"monitors": [{"id": "m", "watch_only": True}], "gates": [{"id": "a", "after": "m"}]},
            "gates[0].after",
        ),
    ],
)
def test_one_mistake_is_reported_once_at_its_place(fields, place):
    assert list(mistakes(**fields)) == [place]


@pytest.mark.parametrize("password", ["hunter2", "hunter2/x", "hunter2#x", "hunter2@x"])
def test_a_password_in_a_url_is_refused_and_not_repeated(password):
    url = f"https://me:{password}@example.test/r"
    found = mistakes(workspace=url, quota={"provider": url}, monitors=[{"url": url}])
    assert ["password" in problem for problem in found.values()] == [True] * 3
    assert "hunter2" not in str(found)


@pytest.mark.parametrize(
    "workspace", ["/missing", "git@h.test:a/b.git", "ssh://git@h.test:22/a@b", "file:///r.git"]
)
def test_ordinary_workspaces_are_kept_as_written(workspace):
    assert goal(workspace=workspace).spec.workspace == workspace


def test_a_chain_of_5000_works_until_it_is_closed_into_a_cycle():
    todos = [{"id": f"t{n}", "text": "x", "after": [f"t{n + 1}"]} for n in range(5000)]
    assert len(goal(todos=[*todos, {"id": "t5000", "text": "x"}]).todos) == 5001
    found = mistakes(todos=[*todos, {"id": "t5000", "text": "x", "after": "t0"}])
    assert "cycle" in found["todos[5000].after"]


def test_a_dictionary_that_holds_itself_is_refused():
    options = {}
    options["again"] = options
    assert "nested" in mistakes(host={"kind": "mine", "options": options})[""]


NAMES = st.sampled_from(
    [
        name
        for table in ("Goal", "Host", "Quota", "Todo", "Monitor", "Price")
        for name in getattr(goal_fields, f"{table}Fields").names()
    ]
)
ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8) | st.dates(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=5),
    max_leaves=8,
)


@settings(deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(st.dictionaries(NAMES, ANYTHING, max_size=6))
def test_any_input_gives_a_goal_or_a_list_of_mistakes(table):
    tables = {"host": table, "quota": table, "todos": [table], "monitors": [table]}
    for fields in (table, tables):
        try:
            outcome = goal(**fields).id
        except BadInput as refusal:
            outcome = refusal.mistakes
        assert outcome


def test_only_the_given_limits_come_back_under_the_quotas_names():
    written = {"usd": "$5", "turn_usd": "none", "window": "total"}
    assert parse_limits(written) == {"micros": 5_000_000, "turn_micros": None, "window": None}


def test_other_actions_take_what_a_goal_file_would():
    assert parse_todo({"text": "x", "needs": "GPU"}).needs == ("gpu",)
    assert parse_name("team-a", "pool") == "team-a"
    assert parse_message(None, "note", allow_empty=True) == ""


@pytest.mark.parametrize(
    ("parse", "field"),
    [
        (lambda: parse_limits({"compute": "none"}), "compute"),
        (lambda: parse_todo({"id": "a", "text": "x", "after": "a"}), "after"),
        (lambda: parse_name("a/b", "pool"), "pool"),
        (lambda: parse_message(" ", "note"), "note"),
        (lambda: parse_message("é" * limits.MESSAGE_BYTES, "note"), "note"),
    ],
)
def test_other_actions_name_the_field_that_they_refuse(parse, field):
    with pytest.raises(BadInput, match=f"^{field}: "):
        parse()


GIT = {"workspace": "/repo"}
METRIC = {"command": "./count", "better": "lower"}


def test_the_branchs_fields_and_the_tables_reach_their_records():
    spec = goal(
        **GIT,
        host={"kind": "ACP", "command": "agent", "meter": "yes"},
        quota={"usd": 5},
        accept_in="Workspace",
        protect_existing="tests/**",
        sync=True,
        land="PR",
        parallel="4",
        sandbox={"network": "*.Example.org:443", "read": ["~/.cargo"], "write": "/a/../b"},
        review={"host": "codex", "rounds": 2},
        metric=METRIC | {"target": "-1.5"},
    ).spec
    assert spec.host == HostSpec("acp", "agent", meter=True)
    assert (spec.accept_in, spec.protect_existing) == ("workspace", ("tests/**",))
    assert (spec.sync, spec.land, spec.parallel) == (True, "pr", 4)
    assert spec.sandbox == SandboxSpec(("*.example.org:443",), ("*",), ("~/.cargo",), ("/b",))
    assert spec.review == ReviewSpec(HostSpec("codex", meter=True), rounds=2)
    assert spec.metric == MetricSpec("./count", "lower", target=-1.5)


@pytest.mark.parametrize(
    ("written", "read"), [(True, SandboxSpec()), ({}, SandboxSpec()), ("off", None)]
)
def test_a_sandbox_is_a_switch_or_a_table(written, read):
    assert goal(sandbox=written).spec.sandbox == read


def test_a_trigger_makes_a_template_and_a_label_needs_no_objective():
    assert goal(trigger={"every": "6h"}).trigger == TriggerSpec(every=21_600_000)
    assert goal(**GIT, objective=None, trigger={"label": "loopx"}).trigger.label == "loopx"


@pytest.mark.parametrize(
    ("fields", "place"),
    [
        ({"sync": True}, "sync"),
        (GIT | {"isolation": "none", "parallel": 2}, "parallel"),
        (GIT | {"parallel": True}, "parallel"),
        (GIT | {"land": True}, "land"),
        ({"host": "acp"}, "host.command"),
        ({"host": {"kind": "acp", "command": "a"}, "quota": {"usd": 1}}, "host.meter"),
        ({"host": {"command": "a", "prices": {"input": 1, "output": 1}}}, "host.prices"),
        ({"review": {}}, "review"),
        (GIT | {"review": {"host": "acp"}}, "review.host.command"),
        ({"sandbox": True, "host": {"callable": "a:b"}}, "host"),
        ({"sandbox": {"network": ["https://example.org"]}}, "sandbox.network[0]"),
        ({"sandbox": {"read": ["data"]}}, "sandbox.read"),
        ({"metric": {"command": "a"}}, "metric.better"),
        ({"metric": METRIC | {"target": "nan"}}, "metric.target"),
        ({"metric": METRIC, "accept": "human"}, "accept"),
        ({"trigger": {}}, "trigger"),
        ({"trigger": {"every": "1h", "cron": "0 2 * * *"}}, "trigger.every"),
        ({"trigger": {"every": "1h"}, "objective": None}, "objective"),
        ({"monitors": [{"command": "a", "expect": "ok"}]}, "monitors[0].expect"),
        ({"monitors": [{"url": "http://a", "headers": {"A": "Bearer x"}}]}, "monitors[0].headers"),
    ],
)
def test_fields_that_cannot_work_together_are_refused(fields, place):
    assert set(mistakes(**fields)) == {place}
