"""Export and import: a whole ledger as JSON Lines."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from loopx.control_plane.goals.reconcile import set_wake
from loopx.control_plane.quota.decision import QuotaPlan
from loopx.control_plane.quota.should_run import decide
from loopx.errors import BadInput, LoopXError, Mistake
from loopx.inputs.commands import parse_name
from loopx.inputs.decoding import read_text
from loopx.model.budget import Spend
from loopx.model.change import Change
from loopx.model.goal import Goal
from loopx.model.limits import MB
from loopx.model.spec import MADE_BY_LOOPX
from loopx.state import codec, dump, memory, pools, tombstones
from loopx.state.ledger import Ledger
from loopx.state.store import Conflict

IMPORT_BYTES = 2048 * MB
_MISTAKES_SHOWN = 20

_decode_line = msgspec.json.Decoder(dump.AnyLine).decode


def export(ledger: Ledger) -> Iterator[str]:
    count = 0
    for line in dump.dump(ledger.store):
        if count == 0:  # Only now is it sure that Redis answers.
            yield _encoded(dump.Header(codec.EXPORT_SCHEMA))
        count += 1
        yield _encoded(line)
    yield _encoded(dump.Footer(count))


def import_file(ledger: Ledger, path: Path) -> dict[str, int]:
    """Check the whole file, then add what the ledger lacks. It is safe to run again."""
    lines = _read(path)
    goals = {line.id: _goal_of(line) for line in lines if isinstance(line, dump.GoalLine)}
    present = {s.goal_id: s.goal for s in ledger.read_many(list(goals)) if s.goal}
    clashes = [
        Mistake(f"goal {goal_id}", f"a different goal has this id. See: loopx goal show {goal_id}")
        for goal_id, goal in present.items()
        if goal.state.created_at != goals[goal_id].state.created_at
    ]
    new_goals = [goal for goal_id, goal in goals.items() if goal_id not in present]
    clashes += _pool_clashes(ledger, lines, {goal.spec.quota.pool for goal in new_goals})
    if clashes:
        raise BadInput.of(clashes[:_MISTAKES_SHOWN], str(path))
    added = Counter({"goals": 0, "pools": 0, "preferences": 0, "already_present": 0})
    # A goal can run the moment that it is stored, so all that it may need goes in before it.
    for line in sorted(lines, key=lambda line: isinstance(line, dump.GoalLine)):
        kind = "already_present"
        with suppress(Conflict):
            kind = _restore(ledger, line, goals)
        added[kind] += 1
    return {kind: count for kind, count in added.items() if kind}


def _pool_clashes(ledger: Ledger, lines: list[dump.Line], needed: set[str | None]) -> list[Mistake]:
    """Find the pools that have spend on both sides, as two histories cannot be joined."""
    spent = {pool.name: pool.spent for pool in pools.all_pools(ledger.store)}
    problem = "has a spend of its own here, below the export's. Import into another namespace"
    return [
        Mistake(f"pool {line.name}", problem)
        for line in lines
        if isinstance(line, dump.PoolLine)
        and line.name in needed
        and _is_behind(spent.get(line.name, Spend()), line)
    ]


def _is_behind(spent: Spend, line: dump.PoolLine) -> bool:
    amounts = msgspec.structs.asdict(spent).items()
    return spent.turns > 0 and any(n < line.fields.get(f"spent_{name}", 0) for name, n in amounts)


def _restore(ledger: Ledger, line: dump.Line, goals: dict[str, Goal]) -> str:
    store = ledger.store
    match line:
        case dump.GoalLine():
            change = Change(goals[line.id], store.now())
            set_wake(change, decide(QuotaPlan(line.id, change.goal, change.now)))
            dump.restore_goal(ledger, line, change)
            return "goals"
        case dump.PoolLine():
            with suppress(Conflict):
                dump.restore_pool(store, line)
                return "pools"
            dump.restore_pool_spend(store, line)
            return "already_present"
        case dump.PreferenceLine():
            memory.save(store, line.preference, only_new=True)
            return "preferences"
        case dump.TriggerLine():
            dump.restore_trigger(store, line)
            return "triggers"
        case dump.TombstoneLine():
            tombstones.save(store, line.id, line.tombstone)
        case dump.NoticeLine():
            dump.restore_notice(store, line)
        case dump.CountersLine():
            dump.restore_counters(store, line)
    return ""


def _read(path: Path) -> list[dump.Line]:
    lines: list[dump.Line] = []
    mistakes = []
    # Not splitlines(), which would also split at characters that JSON leaves in its strings.
    for number, text in enumerate(read_text(path, IMPORT_BYTES).split("\n"), 1):
        try:
            if text.strip():
                lines.append(_checked(_decode_line(text)))
        except (msgspec.DecodeError, LoopXError, RecursionError) as error:
            mistakes.append(Mistake(f"line {number}", str(error)))
            if not lines or len(mistakes) == _MISTAKES_SHOWN:
                break
    if not lines or not isinstance(lines[0], dump.Header):
        mistakes.append(Mistake("", "is not an export. Make one with: loopx export > FILE"))
    elif not mistakes and lines[-1] != dump.Footer(len(lines) - 2):
        mistakes.append(Mistake("", "is cut short, or has lost lines. Export it again"))
    if mistakes:
        raise BadInput.of(mistakes, str(path))
    return lines[1:-1]


def _checked(line: dump.Line) -> dump.Line:
    """Check a name as a goal file would, since it ends up in keys, paths and messages."""
    match line:
        case dump.Header():
            codec.refuse_newer("this export", line.schema, codec.EXPORT_SCHEMA)
        case dump.GoalLine():
            parse_name(line.id, "id")
            for todo in _goal_of(line).open_todos():
                parse_name(todo.id.replace(MADE_BY_LOOPX, "-")[:100].rstrip("."), "todo id")
                if todo.id not in line.archive.definitions:
                    raise BadInput.at("archive", f"has no definition of the todo {todo.id}")
        case dump.PoolLine():
            parse_name(line.name, "name")
            sound = all(re.fullmatch("[0-9]+ [0-9]+ [0-9]+", totals) for _, totals in line.marks)
            if not sound or "revision" not in line.fields or min(line.fields.values()) < 0:
                raise BadInput.at(f"pool {line.name}", "its counters are damaged")
        case dump.TriggerLine():
            parse_name(line.trigger.template.id, "id")
        case dump.NoticeLine() | dump.TombstoneLine():
            parse_name(line.id, "id")
    return line


def _goal_of(line: dump.GoalLine) -> Goal:
    codec.refuse_newer(f"the goal {line.id}", line.schema)
    sections = {name: codec.encode(section) for name, section in line.sections.items()}
    goal = codec.decode_goal(line.id, line.schema, sections)
    if codec.has_unknown_fields(goal, sections):
        codec.refuse_newer(f"the goal {line.id}", codec.SCHEMA + 1)
    return goal


def _encoded(line: dump.Line) -> str:
    return msgspec.json.encode(line, order="deterministic").decode()
