"""Turns, reviews and replies that spend at once, held against the model server's own bill."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from loopx.model.units import DOLLAR
from tests.support.inline import InlineWorker
from tests.support.model_server import PRICES, Say
from tests.system.journeys.repository import Repository, turns_of

REQUEST = {"model": "any", "max_tokens": 2000, "messages": [{"role": "user", "content": "Hi"}]}
ASK = (
    f"curl -fsS -o /dev/null -d '{json.dumps(REQUEST)}' "
    '-H "x-api-key: $ANTHROPIC_API_KEY" "$ANTHROPIC_BASE_URL/v1/messages"'
)
"""It costs three cents."""
GREEDY = f"while {ASK}; do :; done & while {ASK}; do :; done; wait; exit 1"
MODEST = f"{ASK} && touch $LOOPX_TODO_ID"
APPROVE = f"""{ASK} && echo '{{"verdict": "approve"}}' > "$LOOPX_RESULT" """


@pytest.fixture
def worker(settings, model):
    model.otherwise = Say("Hi", input_tokens=None, output_tokens=2000)
    with InlineWorker(settings) as worker:
        yield worker


def host(command):
    return {"command": command, "meter": True, "prices": PRICES}


def goal(folder, goal_id, command, todos, **fields):
    listed = [{"id": todo, "text": todo} for todo in todos]
    fields |= {"todos": listed, "accept": "true", "sandbox": True}
    return Repository(folder / goal_id).goal(goal_id, host(command), **fields)


def run_in_slots(worker, slots, *goal_ids):
    """Take turns side by side, until none is running and each goal is out of budget."""

    def is_over():
        goals = [worker.client.goal(each) for each in goal_ids]
        return all(each["standing"] == "throttled" and not each["running"] for each in goals)

    with ThreadPoolExecutor(slots) as pool:
        list(pool.map(lambda _: worker.run_until(is_over, 120), range(slots)))


def hold_until_together(model, turns):
    """Answer none of the first requests until that many turns have sent one."""
    together = threading.Barrier(turns, timeout=60)
    model.script(*[lambda: (together.wait(), model.otherwise)[1]] * turns)


def spent(worker, *goal_ids):
    return sum(worker.ledger.read(each).goal.state.spent.micros for each in goal_ids)


@pytest.mark.parametrize("quota", [{}, {"turn_usd": 0.28}])
def test_parallel_turns_and_reviews_use_nearly_all_of_the_goals_limit_and_no_more(
    worker, model, tmp_path, quota
):
    work = f"{MODEST}; case $LOOPX_TODO_ID in greedy*) {GREEDY}; esac"
    fields = {"parallel": 3, "review": {"host": host(APPROVE)}, "quota": {"usd": 1} | quota}
    worker.client.submit(goal(tmp_path, "g", work, ["modest", "greedy1", "greedy2"], **fields))
    hold_until_together(model, 3)
    run_in_slots(worker, 3, "g")

    assert "approve" in [turn.get("verdict") for turn in turns_of(worker.client, "g")]
    assert 0.9 * DOLLAR <= spent(worker, "g") == model.bill.micros <= DOLLAR


def test_goals_with_parallel_turns_and_greedy_reviews_keep_to_their_pool(worker, model, tmp_path):
    worker.client.set_pool("p", usd=0.5, turn_usd=0.1)
    fields = {"parallel": 2, "review": {"host": host(GREEDY)}, "quota": {"pool": "p"}}
    for name in "gh":
        worker.client.submit(goal(tmp_path, name, MODEST, "ab", **fields))
    hold_until_together(model, 4)
    run_in_slots(worker, 4, "g", "h")

    assert 0.4 * DOLLAR < spent(worker, "g", "h") == model.bill.micros <= 0.5 * DOLLAR
    assert worker.client.pools()[0]["used"]["usd"] == model.bill.micros / DOLLAR


def test_a_dear_turn_does_not_keep_the_next_from_what_is_left(worker, model, tmp_path):
    work = f"case $LOOPX_TODO_ID in dear) {ASK} && {MODEST};; *) {GREEDY}; esac"
    worker.client.submit(goal(tmp_path, "g", work, ["dear", "greedy"], quota={"usd": 0.1}))
    worker.drain()

    assert worker.results("g") == ["validated_completion", "quota_spend_failed"]
    assert 0.09 * DOLLAR <= model.bill.micros <= 0.1 * DOLLAR


def test_a_reply_has_a_hard_cap_of_its_own(worker, model, tmp_path):
    worker.client.submit(goal(tmp_path, "g", GREEDY, ["greedy"], quota={"usd": 0.1}))
    worker.drain()
    work = model.bill.micros
    worker.client.send_message("g", "How is it going?")
    worker.drain()

    assert 0.009 * DOLLAR <= model.bill.micros - work <= 0.01 * DOLLAR
