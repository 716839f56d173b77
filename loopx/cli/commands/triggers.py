"""`loopx trigger`."""

from loopx.cli.call import Answer, Call
from loopx.cli.render import wording
from loopx.cli.render.output import table


def list_triggers(call: Call) -> Answer:
    if not (found := call.client.triggers()):
        return Answer([], ["No triggers. `loopx goal add` stores a file that has a [trigger]."])
    rows = [
        (
            each["id"],
            each["status"],
            each["schedule"],
            wording.clock(each["next_run_at"]) if each["next_run_at"] else "-",
            each["last_run"] or "-",
            each["problem"] or each["skipped"] or each["objective"],
        )
        for each in found
    ]
    heading = ("TRIGGER", "STATUS", "WHEN", "NEXT", "LAST RUN", "NOTE")
    return Answer(found, table([heading, *rows], fit=False))


def pause(call: Call) -> Answer:
    call.client.pause_trigger(call.args.trigger_id)
    return _done(call, "Paused {}. Runs that have started go on.")


def resume(call: Call) -> Answer:
    call.client.resume_trigger(call.args.trigger_id)
    return _done(call, "Resumed {}.")


def remove(call: Call) -> Answer:
    call.client.remove_trigger(call.args.trigger_id)
    return _done(call, "Removed {}. Its runs stay, as goals.")


def run(call: Call) -> Answer:
    ran = call.client.run_trigger(call.args.trigger_id)
    lines = [f"Started {goal_id}." for goal_id in ran["started"]]
    if lines and not call.client.overview()["workers"]:
        lines.append(wording.START_A_WORKER)
    return Answer({"ok": True, **ran}, lines or [f"Started nothing: {ran['skipped']}"])


def _done(call: Call, said: str) -> Answer:
    trigger_id = call.args.trigger_id
    return Answer({"ok": True, "id": trigger_id}, [said.format(trigger_id)])
