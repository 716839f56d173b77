"""What holds for every goal, whatever has happened to it."""

import json
from contextlib import suppress

import msgspec
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from msgspec.structs import asdict, replace

from loopx.control_plane.goals import commands
from loopx.control_plane.goals.document import goal_document, pool_document
from loopx.control_plane.quota import budget
from loopx.control_plane.quota.should_run import build_quota_should_run
from loopx.control_plane.todos import gates
from loopx.errors import Refused
from loopx.inputs.commands import parse_limits
from loopx.model.budget import Limits, Pool, Spend
from loopx.model.fleet import Worker
from loopx.model.goal import GoalStatus, TodoStatus
from loopx.model.host import HostResult, HostStatus, ProposedTodo
from loopx.model.turn import Chore
from loopx.model.turn import LoopXTurnResultKind as Kind
from loopx.model.units import HOUR, MINUTE, SECOND, format_time
from tests.control_plane.bench import Bench, limits_in

quick = settings(
    max_examples=120,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
amounts = st.sampled_from([0, 1, 40, 70, 333, 5000])
quotas = st.fixed_dictionaries(
    {},
    optional={
        "turns": st.integers(0, 6),
        "tokens": st.sampled_from([0, 100, 1000]),
        "usd": st.sampled_from([0.0001, 0.001]),
        "turn_tokens": st.just(30),
        "window": st.just("1h"),
        "compute": st.sampled_from([1, 0.7, 0.3]),
        "replies": st.integers(0, 2),
    },
)
pools = st.builds(
    Pool,
    name=st.just("p"),
    limits=st.builds(
        Limits,
        turns=st.sampled_from([None, 3]),
        tokens=st.sampled_from([None, 200]),
        turn_tokens=st.sampled_from([20, 50, None]),
    ),
    used=st.builds(Spend, st.integers(0, 3), amounts),
    reserved=st.builds(Spend, st.integers(0, 1), st.sampled_from([0, 50])),
)
RESULTS = {
    Kind.WAIT: HostResult(HostStatus.WAIT),
    Kind.VALIDATED_PROGRESS: HostResult(HostStatus.PROGRESS, todos=(ProposedTodo("More"),)),
}
steps = st.one_of(
    st.tuples(st.just("turn"), st.sampled_from(Kind), amounts),
    st.tuples(st.just("turn"), st.sampled_from([*RESULTS, Kind.VALIDATED_COMPLETION]), amounts),
    st.tuples(st.just("later"), st.sampled_from([SECOND, 2 * MINUTE, HOUR])),
    st.tuples(st.sampled_from(["message", "approve", "retry", "reject", "drop"])),
)


@st.composite
def todo_lists(draw):
    """Each comes only after earlier ones, so there is no cycle."""
    lists, earlier = {"todos": [], "gates": [], "monitors": []}, []
    for number in range(draw(st.integers(0, 5))):
        kind = draw(st.sampled_from(["todos", "todos", "gates", "monitors"]))
        entry = {"id": f"t{number}", "text": "Do it"}
        if kind == "monitors":
            entry = {"id": f"t{number}", "command": "false", "every": "1m"}
        if kind == "todos":
            gpu = {"needs": ["gpu"]}
            entry |= draw(st.sampled_from([{}, {"priority": "P0"}, gpu, {**gpu, "fallback": "x"}]))
        if earlier and draw(st.booleans()):
            entry["after"] = [draw(st.sampled_from(earlier))]
        lists[kind].append(entry)
        earlier.append(entry["id"])
    return lists


@st.composite
def benches(draw):
    """A goal that got where it is by real transitions, and whose surroundings then changed."""
    pooled = draw(st.booleans())
    quota = {**draw(quotas), **({"pool": "p"} if pooled else {})}
    bench = Bench(**draw(todo_lists()), quota=quota, accept=draw(st.sampled_from(["x", "human"])))
    bench.surround(pool=Pool("p") if pooled else None)
    for step in draw(st.lists(steps | st.tuples(st.just("edit"), todo_lists()), max_size=12)):
        with suppress(Refused):
            take(bench, *step)
    workers = draw(st.sampled_from([(), (Worker("w", capabilities=("gpu",)),)]))
    return bench.surround(pool=draw(pools) if pooled else None, workers=workers)


def take(bench, name, *args):
    if name == "turn":
        take_turn(bench, *args)
    elif name == "retry":
        bench.apply(commands.retry, "ann")
    elif name == "edit":
        bench.file |= args[0]
        bench.submit()
    elif name == "drop":
        for todo in [*bench.goal.work, *bench.goal.monitors][:1]:
            bench.apply(commands.close_todo, bench.archive, todo.id, TodoStatus.DROPPED, "ann")
    elif name == "reject":
        for gate in bench.goal.open_gates[-1:]:
            bench.apply(gates.reject, bench.archive, gate.id, "ann", "No")
            bench.apply(commands.resume, "ann")
    elif name != "approve" or bench.goal.open_gates:
        getattr(bench, name)(*args)


def take_turn(bench, kind, used):
    decision = bench.decide()
    if decision.chore is Chore.ACCEPT:
        bench.turn(kind, accepted=kind.is_validated, reached_host=False)
    elif kind is Kind.WRITEBACK_FAILED and (decision.should_run or decision.chore):
        bench.turn(Kind.VALIDATED_COMPLETION, used, used, writeback_error="refused")
    elif decision.should_run or decision.chore:
        known = any(todo.spec.text == "More" for todo in bench.archive.definitions.values())
        bench.turn(kind, used, used, result=None if known else RESULTS.get(kind))


@quick
@given(benches(), st.booleans())
def test_nothing_gets_past_a_pause(bench, by_a_person):
    assume(not bench.goal.state.status.has_ended)
    bench.pause() if by_a_person else bench.set_quota(compute=0)

    decision = bench.message().later(HOUR).decide()

    assert (decision.action, decision.chore) == ("stop_until_explicit_resume", None)
    assert not decision.should_run
    assert decision.wake.at is None


@quick
@given(benches())
def test_only_a_reply_gets_past_a_budget(bench):
    decision, quota, pool = bench.decide(), bench.goal.spec.quota, bench.around.pool
    if not decision.should_run or decision.action == "inbox_reply":
        return
    used = budget.used(bench.goal, bench.now)
    reserved = bench.claim().goal.state.turn.reservation
    for name, total in asdict(used + reserved).items():
        if (limit := getattr(quota, name)) is not None:
            assert getattr(used, name) < total <= limit * quota.compute + 1e-6
    if pool is not None:
        for name, total in asdict(pool.used + pool.reserved + reserved).items():
            assert getattr(pool.limits, name) is None or total <= getattr(pool.limits, name)


@quick
@given(benches(), st.booleans())
def test_there_is_always_a_decision_and_every_skip_has_a_reason_and_a_remedy(bench, running):
    if running and bench.decide().should_run:
        bench.claim()

    payload = json.loads(json.dumps(bench.payload(), allow_nan=False))

    assert payload["reason"]
    assert payload["should_run"] or payload["blockers"][0]["reason"] == payload["reason"]
    for blocker in payload["blockers"]:
        assert blocker["reason"]
        assert "loopx " in blocker["remedy"]


@quick
@given(benches(), amounts)
def test_the_command_of_a_budget_blocker_lifts_it(bench, overspend):
    if bench.decide().should_run:
        bench.turn(Kind.QUOTA_SPEND_FAILED, overspend, overspend)
    for blocker in bench.decide().blockers:
        if blocker.remedy.command.startswith("loopx quota set g "):
            bench.set_quota(**limits_in(blocker.remedy.command))
        elif blocker.remedy.command.startswith("loopx pool set p "):
            pool = bench.around.pool
            limits = replace(pool.limits, **parse_limits(limits_in(blocker.remedy.command)))
            bench.surround(pool=replace(pool, limits=limits))
        else:
            continue
        if blocker.cause == "health":
            assert blocker.reason not in [each.reason for each in bench.decide().blockers]
            return  # It changed the size of a turn, so the other remedies are out of date.
        assert blocker.cause not in [each.cause for each in bench.decide().blockers]


@quick
@given(benches(), st.sampled_from([None, *GoalStatus]), st.sampled_from([None, None, "other"]))
def test_the_status_payload_decides_exactly_as_the_ledger_does(bench, first, holder):
    others = []
    if first is not None:
        bench.file["after"] = ["first"]
        bench.submit().surround(dependencies={"first": first})
        others = [{"id": "first", "status": first}]
    bench.surround(folder_holder=holder)
    document = goal_document(bench.goal, bench.archive, bench.now, "sha256:bench")
    status = {
        "now": format_time(bench.now),
        "goals": [{**document, "folder_holder": holder}, *others],
        "pools": [pool_document(bench.around.pool)] if bench.around.pool else [],
        "workers": msgspec.to_builtins(bench.around.workers),
    }

    printed = json.loads(json.dumps(status))

    assert build_quota_should_run(printed, "g", include_scheduler_detail=True) == bench.payload()
