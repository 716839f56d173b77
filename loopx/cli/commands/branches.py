"""What becomes of a goal's work: `loopx diff`, `turn reject`, `land` and `prune`."""

import sys

from loopx.cli.call import FAILED, Answer, Call, Document
from loopx.cli.render import wording
from loopx.cli.render.output import excerpt, say, table, visible, warn
from loopx.errors import Refused

_FAILURE_LINES = 20


def diff(call: Call) -> Answer:
    found = call.client.diff(call.args.goal_id, call.args.turn)
    if call.as_json:
        return Answer(found)
    if not found["patch"]:
        warn("No file changed.")
    elif sys.stdout.isatty():
        say(visible(found["patch"].removesuffix("\n")))
    else:
        # In a pipe it is data, which `git apply` must be able to read.
        sys.stdout.buffer.write(found["patch"].encode(errors="surrogateescape"))
    return Answer(None)


def reject_turn(call: Call) -> Answer:
    goal_id = call.args.goal_id
    done = call.client.reject_turn(goal_id, call.args.turn, call.args.note)
    lines = [f"Rejected turn {wording.turn_number(done['turn_key'])} of {goal_id}."]
    if done["reverted"]:
        lines.append(f"Reverted it on the branch, in {wording.commit(done['commit'])}.")
    elif done["reason"]:
        lines.append(f"It was not reverted: {done['reason']}")
    work = f"{done['todo_id']} is open again, and the" if done["todo_id"] else "The"
    lines.append(f"{work} next turn gets your note.")
    return Answer({"ok": True, **done}, [*lines, *wording.what_happens_next(call.client, goal_id)])


def land(call: Call) -> Answer:
    goal_ids, results = list(dict.fromkeys(call.args.goal_ids)), []
    for goal_id in goal_ids:
        call.client.history(goal_id, latest=1)  # An unknown id is refused before any base moves.
    for goal_id in goal_ids:
        if sys.stderr.isatty():
            warn(f"Merging and checking {goal_id}...")
        try:
            results.append(call.client.land(goal_id, squash=call.args.squash))
        except Refused as refusal:
            if len(goal_ids) == 1:
                raise
            results.append(_refused(goal_id, refusal))
        if not call.as_json:
            say(*_landing(results[-1]))
    landed = all(result["landed"] for result in results)
    return Answer({"ok": landed, "goals": results}, status=0 if landed else FAILED)


def prune(call: Call) -> Answer:
    args = call.args
    done = call.client.prune(**call.given("older_than"), dry_run=args.dry_run, force=args.force)
    goals = wording.count(len(done["pruned"]), "goal")
    lines = [f"Would remove {goals}." if args.dry_run else f"Removed {goals}."]
    lines += [f"  {name}" for name in (*done["pruned"], *done["removed"])]
    if done["kept"]:
        rows = [(each["goal_id"], each["what"], each["reason"]) for each in done["kept"]]
        lines += ["Kept:", *table(rows, "  ", fit=False)]
    return Answer({"ok": True, **done}, lines)


def _refused(goal_id: str, refusal: Refused) -> Document:
    """Word a refusal as a failed landing, since other goals of the command may have landed."""
    return {
        "goal_id": goal_id,
        "landed": False,
        "base": None,
        "commit": None,
        "reason": refusal.mistakes[0].problem,
        "detail": "",
        "remedy": wording.command("land", goal_id),
    }


def _landing(result: Document) -> list[str]:
    goal_id, reason = result["goal_id"], result["reason"]
    if result["landed"]:
        return [f"{goal_id}: {reason}, at {wording.commit(result['commit'])}."]
    # With no base, nothing was merged, so there is nothing for the agent to mend.
    step = "Hand it back to the agent" if result["base"] else "Then try again"
    return [
        f"Did not land {goal_id}, and {result['base'] or 'the base'} has not moved: {reason}",
        *excerpt(result["detail"], _FAILURE_LINES),
        f"  {step}: {result['remedy']}",
    ]
