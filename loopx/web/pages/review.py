"""The pages of a branch's changes and of one turn. They are never redrawn under a reviewer."""

from fastapi import APIRouter, Depends, Request, Response

from loopx.client import Client, Document
from loopx.errors import BadInput, NotFound, WorkspaceError
from loopx.model.action import Action
from loopx.model.text import digest, one_line
from loopx.model.turn import LoopXTurnResultKind
from loopx.web.access import require_reader
from loopx.web.api.inputs import Reader, summary
from loopx.web.pages import patches, wording
from loopx.web.pages.paging import EVENTS_AT_ONCE, PageNumber
from loopx.web.pages.rendering import OUTDATED, UNCHANGED, ShownVersion, render

router = APIRouter(dependencies=[Depends(require_reader)], include_in_schema=False)


@router.get("/goals/{goal_id}/changes")
def changes_page(
    request: Request, client: Reader, goal_id: str, page: PageNumber = 1, shown: ShownVersion = None
) -> Response:
    goal = client.goal(goal_id)
    version = digest(repr((goal["status"], goal["landed"], goal["branch"])))
    if shown:
        return Response(status_code=UNCHANGED if shown == version else OUTDATED)
    return render(
        request,
        "changes.html",
        version=version,
        fleet=client.overview(),
        goal=goal,
        row=summary(client, goal_id),
        report=client.report(goal_id),
        diff=_diff(client, goal_id, None, page),
    )


@router.get("/goals/{goal_id}/turns/{turn_key}")
def turn_page(
    request: Request,
    client: Reader,
    goal_id: str,
    turn_key: str,
    page: PageNumber = 1,
    shown: ShownVersion = None,
) -> Response:
    row = summary(client, goal_id)
    if shown:
        return Response(status_code=UNCHANGED)
    turn, *later = _story_of(client, goal_id, turn_key)
    kinds = {event["kind"] for event in later}
    has_edits = turn["commit"] or turn["set_aside"]
    is_work = turn["action"] not in (Action.REPLY, Action.REVIEW)
    counted = is_work and LoopXTurnResultKind(turn["result_kind"]).is_validated
    is_merged = turn.get("published", counted) or kinds & {"merged", "writeback"}
    return render(
        request,
        "turn.html",
        version=turn_key,
        fleet=client.overview(),
        goal=client.goal(goal_id),
        row=row,
        turn=turn,
        later=later,
        fates=wording.fates(later, row["queue"]),
        on_branch=turn["commit"] and is_merged and "reverted" not in kinds,
        can_reject=counted and not kinds & {"sent_back", "set_aside", "turn_rejected"},
        diff=_diff(client, goal_id, turn_key, page) if has_edits else None,
    )


def _story_of(client: Client, goal_id: str, turn_key: str) -> list[Document]:
    """Find a turn's receipt, and the later events that name the turn."""
    story: list[Document] = []
    before = None
    while events := client.history(goal_id, before=before, latest=EVENTS_AT_ONCE):
        for event in reversed(events):
            if turn_key in (event.get("turn_key"), event.get("reviewed")):
                story.append(event)
                if event["kind"] == "turn" and event["turn_key"] == turn_key:
                    return story[::-1]
        before = events[0]["seq"]
    raise NotFound(f'The history of {goal_id} has no finished turn "{one_line(turn_key)}"')


def _diff(client: Client, goal_id: str, turn_key: str | None, number: int) -> Document:
    try:
        diff = client.diff(goal_id, turn_key)
    except (BadInput, WorkspaceError) as error:
        return {"error": wording.refusal(error), "commit": None}
    pages = patches.pages_of(diff["files"])
    return {"error": "", "commit": diff["commit"], "pages": pages, "page": min(number, len(pages))}
