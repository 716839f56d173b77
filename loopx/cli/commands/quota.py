"""`loopx quota` and `loopx pool`."""

from loopx.cli.call import BAD_INPUT, Answer, Call, Document
from loopx.cli.render import wording
from loopx.cli.render.output import fields, table, warn
from loopx.errors import BadInput

_LIMITS = ("turns", "tokens", "usd", "turn_tokens", "turn_usd", "window")
_OBSERVATION = (
    "todo_id",
    "target_key",
    "result_hash",
    "material_change",
    "next_agent_todo",
    "reason_summary",
    "source",
    "turn_instance_id",
    "execute",
)


def should_run(call: Call) -> Answer:
    decision = call.client.should_run(call.args.goal_id, call.args.include_detail or ())
    if call.client.settings.log_level == "DEBUG":
        _trace(decision)
    if not decision["ok"]:
        warn(f"loopx: {decision['reason']}. See: loopx goal list")
    line = f"{decision['decision']} ({decision['effective_action']}): {decision['reason']}"
    return Answer(decision, [line], 0 if decision["ok"] else BAD_INPUT)


def monitor_poll(call: Call) -> Answer:
    if call.args.execute and call.args.dry_run:
        raise BadInput.at("--dry-run", "contradicts --execute. Use one of them")
    poll = call.client.monitor_poll(call.args.goal_id, **call.given(*_OBSERVATION))
    event = poll.get("monitor_event") or {}
    facts = [
        ("Mode", event.get("monitor_mode")),
        ("Reason", event.get("reason_summary")),
        ("Record", poll.get("json_path") if call.args.execute else None),
    ]
    said = "Recorded the poll." if call.args.execute else "A dry run. To record it, add --execute."
    return Answer(poll, [said, *fields(facts)])


def set_quota(call: Call) -> Answer:
    client, goal_id = call.client, call.args.goal_id
    client.set_quota(goal_id, **call.given(*_LIMITS, "compute", "replies"))
    goal = client.goal(goal_id)
    document = {"ok": True, "goal_id": goal_id, "quota": goal["quota"], "used": goal["used"]}
    said = f"The budget of {goal_id}: {wording.budget(goal['used'], goal['quota'])}"
    if caps := wording.turn_caps(goal["quota"]):
        said += f"; at most {caps} in a turn"
    return Answer(document, [said, *wording.what_happens_next(client, goal_id)])


def set_pool(call: Call) -> Answer:
    pool = call.client.set_pool(call.args.name, **call.given(*_LIMITS))
    advice = f'A goal joins it with pool = "{pool["name"]}" under [quota].'
    return Answer(pool, [*_pool_table([pool]), advice])


def list_pools(call: Call) -> Answer:
    pools = call.client.pools()
    none = "No pools. Make one with: loopx pool set team-a --turns 100"
    return Answer(pools, _pool_table(pools) if pools else [none])


def _pool_table(pools: list[Document]) -> list[str]:
    rows = [
        (
            pool["name"],
            wording.budget(pool["used"], pool),
            wording.turn_caps(pool) or "none",
            wording.spend(pool["reserved"]),
        )
        for pool in pools
    ]
    return table([("POOL", "BUDGET", "TURN CAP", "RESERVED"), *rows])


def _trace(decision: Document) -> None:
    """Take the decision as far as a worker would before its claim. Each step logs itself."""
    from loopx.control_plane.quota.turn_envelope import build_turn_envelope, decide_loop_disposition
    from loopx.control_plane.turn_driver.transaction import TurnReceipt

    receipt = TurnReceipt(turn_key="dry-run")
    if decision["ok"]:
        decide_loop_disposition(receipt, build_turn_envelope(decision, receipt.turn_key))
