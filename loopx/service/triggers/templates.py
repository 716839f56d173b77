"""What people do to triggers: store, list, pause, resume and remove them."""

from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from loopx.control_plane.goals.document import Document
from loopx.control_plane.scheduler.monitor_todo import next_poll
from loopx.errors import NotFound
from loopx.model.spec import MonitorSpec, Template, TriggerSpec
from loopx.model.text import one_line
from loopx.model.trigger import Trigger
from loopx.model.units import Millis, exact_duration, format_time
from loopx.service import lifecycle
from loopx.service.transitions import Actor, attempts
from loopx.state import triggers
from loopx.state.codec import Damaged
from loopx.state.ledger import Ledger
from loopx.state.store import Batch, Conflict


def store(ledger: Ledger, template: Template, actor: Actor) -> Document:
    """Add a template, or replace it for later runs. Runs that have started keep what they had."""
    template = lifecycle.pinned(template)

    def edit(old: Trigger | None, now: Millis) -> Trigger:
        due_at = next_run(template.trigger, now)
        if old is None:
            return Trigger(template, due_at=due_at)
        was = old.template
        if (was.trigger, was.spec.workspace) == (template.trigger, template.spec.workspace):
            return replace(old, template=template)
        return replace(old, template=template, due_at=due_at, issues={}, problem=None)

    return _update(ledger, template.id, edit)


def listed(ledger: Ledger) -> list[Document]:
    return [_document(trigger) for trigger in triggers.read_all(ledger.store)]


def pause(ledger: Ledger, trigger_id: str, actor: Actor) -> Document:
    """Start no more runs. Those under way go on."""
    return _update(
        ledger, trigger_id, lambda old, _: replace(require(old, trigger_id), paused=True)
    )


def resume(ledger: Ledger, trigger_id: str, actor: Actor) -> Document:
    """The times that passed during the pause are not made up for."""

    def edit(old: Trigger | None, now: Millis) -> Trigger:
        old = require(old, trigger_id)
        due_at = next_run(old.template.trigger, now) if old.paused else old.due_at
        return replace(old, paused=False, due_at=due_at)

    return _update(ledger, trigger_id, edit)


def remove(ledger: Ledger, trigger_id: str, actor: Actor) -> None:
    """Its runs stay, as the ordinary goals that they are."""
    with suppress(Damaged):
        require(triggers.read(ledger.store, trigger_id).trigger, trigger_id)
    ledger.store.run(triggers.remove(Batch(), ledger.store, trigger_id))


def warnings(template: Template) -> list[str]:
    if template.spec.quota.pool:
        return []
    return [
        f"each run of {template.id} has its own budget, and together they have no common limit. "
        "Give them one with quota.pool"
    ]


def next_run(spec: TriggerSpec, after: Millis) -> Millis | None:
    if spec.label is not None:
        return None
    return next_poll(MonitorSpec(every=spec.every, cron=spec.cron, timezone=spec.timezone), after)


def require(trigger: Trigger | None, trigger_id: str) -> Trigger:
    if trigger is None:
        problem = f'no trigger has the id "{one_line(trigger_id)}". See: loopx trigger list'
        raise NotFound.at("trigger_id", problem)
    return trigger


def _update(
    ledger: Ledger, trigger_id: str, edit: Callable[[Trigger | None, Millis], Trigger]
) -> Document:
    for _ in attempts(trigger_id):
        stored = triggers.read(ledger.store, trigger_id)
        trigger = edit(stored.trigger, stored.now)
        with suppress(Conflict):
            batch = stored.unchanged(ledger.store, trigger_id)
            ledger.store.run(triggers.put(batch, ledger.store, trigger))
            return _document(trigger)
    raise AssertionError("attempts ends by raising")


def _document(trigger: Trigger) -> Document:
    template, spec = trigger.template, trigger.template.trigger
    every = None if spec.every is None else exact_duration(spec.every)
    schedule = f'cron "{spec.cron}" ({spec.timezone})' if spec.cron else f"every {every}"
    due_at = None if trigger.paused else trigger.due_at
    return {
        "id": template.id,
        "objective": template.spec.objective,
        "cron": spec.cron,
        "timezone": spec.timezone,
        "every": every,
        "label": spec.label,
        "schedule": f'label "{spec.label}"' if spec.label else schedule,
        "status": "paused" if trigger.paused else "active",
        "next_run_at": None if due_at is None else format_time(due_at),
        "last_run": trigger.last_run,
        "runs": trigger.runs,
        "skipped": trigger.skipped,
        "problem": trigger.problem,
        "pool": template.spec.quota.pool,
        "warnings": warnings(template),
    }
