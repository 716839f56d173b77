"""What is inside a goal: todos, gates, monitors and messages."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query

from loopx.inputs.goal_fields import TodoFields
from loopx.model.limits import OBSERVATION_CHARS
from loopx.model.text import digest, head, printable
from loopx.web.api import shapes
from loopx.web.api.goals import Document, summary
from loopx.web.api.inputs import JsonBody, RawBody, Reader, Writer, body_of, checked
from loopx.web.api.openapi import route

Answer = Annotated[shapes.AnswerFields, Depends(body_of(shapes.AnswerFields))]
Message = Annotated[shapes.MessageFields, Depends(body_of(shapes.MessageFields))]
Poll = Annotated[shapes.PollFields, Depends(body_of(shapes.PollFields))]
_ANY_BODY: Document = {"requestBody": {"content": {"*/*": {"schema": {}}}}}

router = APIRouter(prefix="/goals/{goal_id}")


@router.post("/todos", tags=["todos"], **route(TodoFields, shapes.Created, 201))
def add_todo(client: Writer, goal_id: str, todo: JsonBody) -> Document:
    """Add work. It reopens a complete goal."""
    text = checked(TodoFields, todo).text
    others = {name: value for name, value in todo.items() if name.strip().lower() != "text"}
    return {"id": client.add_todo(goal_id, text, **others)}


@router.post("/todos/{todo_id}/done", tags=["todos"], **route(gives=shapes.Summary))
def complete_todo(client: Writer, goal_id: str, todo_id: str) -> Document:
    """Mark a todo or a monitor done, without its checks."""
    client.complete_todo(goal_id, todo_id)
    return summary(client, goal_id)


@router.post("/todos/{todo_id}/drop", tags=["todos"], **route(gives=shapes.Summary))
def drop_todo(client: Writer, goal_id: str, todo_id: str) -> Document:
    """Give up a todo or a monitor."""
    client.drop_todo(goal_id, todo_id)
    return summary(client, goal_id)


@router.post(
    "/gates/{gate_id}/approve", tags=["gates"], **route(shapes.AnswerFields, shapes.Summary)
)
def approve_gate(client: Writer, goal_id: str, gate_id: str, answer: Answer) -> Document:
    """Let what the gate holds go on."""
    client.approve(goal_id, gate_id, answer.note)
    return summary(client, goal_id)


@router.post(
    "/gates/{gate_id}/reject", tags=["gates"], **route(shapes.AnswerFields, shapes.Summary)
)
def reject_gate(client: Writer, goal_id: str, gate_id: str, answer: Answer) -> Document:
    """Drop what the gate holds and pause the goal. At `accept`, the note becomes a todo."""
    client.reject(goal_id, gate_id, answer.note)
    return summary(client, goal_id)


@router.post("/inbox", tags=["inbox"], **route(shapes.MessageFields, shapes.Summary, 201))
def send_message(client: Writer, goal_id: str, message: Message) -> Document:
    """The message gets a reply turn, even if the budget is spent or a gate is open."""
    client.send_message(goal_id, message.text)
    return summary(client, goal_id)


@router.get("/inbox", tags=["inbox"])
def list_messages(client: Reader, goal_id: str) -> list[Document]:
    """Messages and replies, oldest first."""
    return client.inbox(goal_id)


@router.post("/monitors/{monitor_id}", tags=["monitors"], openapi_extra=_ANY_BODY)
def feed_monitor(
    client: Writer,
    goal_id: str,
    monitor_id: str,
    body: RawBody,
    material_change: Annotated[
        bool, Query(description="False: only a body that differs from the last is a change.")
    ] = True,
) -> Document:
    """A webhook. Any body is an observation, which a follow-up todo quotes as data."""
    text = printable(head(body.decode(errors="replace"), OBSERVATION_CHARS)).strip()
    return client.monitor_poll(
        goal_id,
        todo_id=monitor_id,
        result_hash=digest(body, 64),
        material_change=material_change,
        reason_summary=text or None,
        source="adapter",
        execute=True,
    )


@router.post("/monitor-poll", tags=["monitors"], **route(shapes.PollFields))
def monitor_poll(client: Writer, goal_id: str, poll: Poll) -> Document:
    """Record one poll, field by field."""
    return client.monitor_poll(goal_id, **poll.model_dump())
