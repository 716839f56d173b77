"""`loopx run`: submit goals, and see them as far as they can go on a worker of its own."""

import os
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path

from loopx.cli.call import FAILED, WORK_LEFT, Answer, Call, Document, killed_by
from loopx.cli.commands.goal_files import goals_to_run
from loopx.cli.local.children import Children, stop_signals
from loopx.cli.local.watch import Watch, showing_progress
from loopx.cli.render import wording
from loopx.cli.render.output import warn
from loopx.cli.render.why import explanation
from loopx.cli.render.wording import has_ended
from loopx.client import Client
from loopx.errors import WorkspaceError
from loopx.model import limits
from loopx.model.spec import Submission, is_git_url
from loopx.model.text import one_line
from loopx.model.units import SECOND
from loopx.service import explain, warnings
from loopx.state.sites import own_site
from loopx.workspaces.advice import review_commands, uncommitted_changes
from loopx.workspaces.location import Kind, locate

_GRACE_SECONDS = 0.5
_SLOTS = 8


def run(call: Call) -> Answer:
    goals = goals_to_run(call)
    # Its own worker has this shell's environment, which any other worker may lack.
    with own_site([goal.id for goal in goals], _module_path(call.args.files, goals)) as variables:
        return _run(call, goals, variables)


def _run(call: Call, goals: Sequence[Submission], variables: dict[str, str]) -> Answer:
    client = call.client
    ids = [goal.id for goal in goals]
    seen = {row["id"]: row["events"] for row in client.summaries(ids, brief=True)}
    for goal in goals:
        client.submit(goal)
    left = {row["id"] for row in client.summaries(ids, brief=True) if not has_ended(row)}
    if not left:
        return _conclusion(client, goals)
    children = Children(client.settings, "run", **variables)
    # The merge queue of a parallel goal takes a slot too.
    needed = sum(goal.spec.parallel + 1 for goal in goals if goal.spec.parallel > 1)
    slots = call.args.concurrency or max(_SLOTS, min(needed, limits.PARALLEL + 1))
    worker = children.add_worker_and_beat(slots, _grace_seconds(client))
    stream = sys.stderr if call.as_json else sys.stdout
    with stop_signals() as signals:
        watch = Watch(client, children, worker, signals, dict.fromkeys(ids, 0) | seen)
        watch.retry_marked_goals()
        with children.running(hurry=lambda: len(signals) > 1):
            warn(*_warnings(client, [goal for goal in goals if goal.id in left], call.args))
            with showing_progress(stream, ids) as progress:
                watch.follow(progress, patient=call.args.wait)
                if not signals:
                    # First, while its worker still counts in the explanations.
                    conclusion = _conclusion(client, goals, "")
                    watch.wind_down(progress)
                    return conclusion
    document = {"ok": False, "outcome": "interrupted", "goals": client.summaries(ids)}
    return Answer(document, ["Stopped. Run the same command to carry on."], killed_by(signals[0]))


def _grace_seconds(client: Client) -> float:
    chosen = os.environ.get("LOOPX_SHUTDOWN_GRACE")
    return client.settings.shutdown_grace / SECOND if chosen else _GRACE_SECONDS


def _module_path(files: Sequence[str], goals: Sequence[Submission]) -> dict[str, str]:
    """Tell the worker to look for a goal's functions beside its file, and in this folder."""
    if not any(goal.spec.host.callable or goal.spec.quota.provider for goal in goals):
        return {}
    folders = [*(str(Path(file).absolute().parent) for file in files), os.getcwd()]
    folders += filter(None, [os.environ.get("LOOPX_MODULE_PATH")])
    return {"LOOPX_MODULE_PATH": os.pathsep.join(dict.fromkeys(folders))}


def _warnings(client: Client, goals: Sequence[Submission], args: Namespace) -> Iterator[str]:
    # These are read at submission, so it does not matter that a checkout lacks them.
    inputs = {Path(file).name for file in (*args.files, args.todos_from or "")}
    for goal in goals:
        yield f"{goal.id}: {explain.worst_case(goal)['text']}"
        yield from (f"Warning: {warning}" for warning in warnings.about(goal, client.goal))
    for folder in dict.fromkeys(filter(None, map(_checkout_left_alone, goals))):
        if changes := [p for p in uncommitted_changes(folder) if Path(p).name not in inputs]:
            yield f"Warning: {folder} has uncommitted changes: {one_line(', '.join(changes), 100)}"
            yield "The goal works in its own checkout, which has only what is committed."
    ours = {goal.id for goal in goals}
    ready = client.goals(standing="ready", limit=len(ours) + 5, brief=True)["goals"]
    if others := [row["id"] for row in ready if row["id"] not in ours]:
        names = one_line(", ".join(others), 100)
        yield f"Note: this worker also serves other stored goals that are ready: {names}"
        yield f"To keep one out: {wording.command('goal', 'pause', others[0])}"


def _checkout_left_alone(goal: Submission) -> str | None:
    try:
        location = locate(goal.id, goal.spec, Path())
    except WorkspaceError:
        return None  # The worker finds that out too, and marks the goal.
    return location.source if location.kind is Kind.WORKTREE else None


def _conclusion(client: Client, goals: Sequence[Submission], *opening: str) -> Answer:
    rows = {row["id"]: row for row in client.summaries(goal.id for goal in goals)}
    lines, documents = list(opening), []
    for goal in sorted(goals, key=lambda goal: goal.id in rows and not has_ended(rows[goal.id])):
        if (row := rows.get(goal.id)) is None:
            lines.append(f"{goal.id} was removed.")
            continue
        results = _results(client, goal)
        documents.append({**row, **results})
        if row["status"] == "complete":
            lines.append(f"{goal.id} is complete, for {wording.spend(row['spent'])}.")
            lines += wording.how_to_land(row)
            lines += [f"Its files are in {results['folder']}"] if results["folder"] else []
        elif (decision := client.should_run(goal.id, ["scheduler"]))["ok"]:
            lines += explanation(decision, row)
    statuses = {rows[goal.id]["status"] if goal.id in rows else "cancelled" for goal in goals}
    if statuses - {"complete", "cancelled"}:
        lines.append("Then run the same command to carry on. With --wait, it stays for that.")
    if "cancelled" in statuses:
        outcome, status = "cancelled", FAILED
    else:
        outcome, status = ("complete", 0) if statuses == {"complete"} else ("work_left", WORK_LEFT)
    return Answer({"ok": status == 0, "outcome": outcome, "goals": documents}, lines, status)


def _results(client: Client, goal: Submission) -> Document:
    workspace = goal.spec.workspace
    if workspace is None:
        own = client.goal(goal.id)["own_folder"]
        return {"review": [], "folder": own and str(locate(goal.id, goal.spec, Path(own)).path)}
    in_place = not is_git_url(workspace) and _checkout_left_alone(goal) is None
    return {
        "review": review_commands(goal.id, goal.spec),
        "folder": workspace if in_place else None,
    }
