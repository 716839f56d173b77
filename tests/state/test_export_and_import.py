import json

import pytest

from loopx.errors import BadInput
from tests.control_plane.scripts import many, scripted
from tests.state import sample, sample_2
from tests.state.sample import keys_of
from tests.system.faults.stage import new_repository


@pytest.fixture
def exported(worker, tmp_path):
    sample.fill(worker)
    path = tmp_path / "ledger.jsonl"
    path.write_text("".join(f"{line}\n" for line in worker.client.export()), "utf-8")
    return path


def lines_of(path):
    return path.read_text("utf-8").split("\n")[:-1]


def test_an_imported_ledger_exports_the_same_and_carries_on(exported, other):
    added = other.client.import_file(exported)
    assert added == {"goals": 6, "pools": 1, "preferences": 2, "already_present": 0}
    assert sorted(other.client.export()) == sorted(lines_of(exported))
    sample.finish(other)


def test_what_format_2_adds_is_exported_whole(worker, other, tmp_path):
    sample_2.fill(worker, project := new_repository(tmp_path / "project"))
    lines, path = list(worker.client.export()), tmp_path / "ledger.jsonl"
    path.write_text("\n".join(lines), "utf-8")

    other.client.import_file(path)

    assert sorted(other.client.export()) == sorted(lines)
    sample_2.finish(other, project)


def test_importing_twice_adds_nothing(exported, other):
    other.client.import_file(exported)
    again = other.client.import_file(exported)
    assert again == {"goals": 0, "pools": 0, "preferences": 0, "already_present": 9}
    assert sorted(other.client.export()) == sorted(lines_of(exported))


@pytest.mark.parametrize(
    ("encoding", "line_end"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\n\n")]
)
def test_an_export_survives_being_saved_by_another_program(exported, other, encoding, line_end):
    lines = lines_of(exported)
    exported.write_bytes(line_end.join(lines).encode(encoding))
    other.client.import_file(exported)
    assert sorted(other.client.export()) == sorted(lines)


def _with(lines, index, **fields):
    return [*lines[:index], json.dumps(json.loads(lines[index]) | fields), *lines[index + 1 :]]


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        (lambda lines: lines[:-2], "cut short"),
        (lambda lines: [*lines[:2], *lines[3:]], "lost lines"),
        (lambda lines: [*lines[:3], lines[3][:50], *lines[4:]], "line 4"),
        (lambda lines: ['{"id": "a-goal-file"}'], "not an export"),
        (lambda lines: [], "not an export"),
        (lambda lines: _with(lines, 0, schema=99), "format 99"),
        (lambda lines: _with(lines, 2, id="../elsewhere"), "line 3: id"),
        (lambda lines: _with(lines, 2, sections={}), "line 3"),
    ],
)
def test_a_damaged_export_is_refused_and_nothing_is_stored(exported, other, damage, named):
    exported.write_text("\n".join(damage(lines_of(exported))), "utf-8")
    before = keys_of(other.ledger.store)
    with pytest.raises(BadInput, match=named):
        other.client.import_file(exported)
    assert set(keys_of(other.ledger.store)) - set(before) <= {other.ledger.keys.fleet}


def test_an_import_never_replaces_another_goal_of_the_same_id(exported, other):
    other.client.submit(sample.goal("gated", objective="Something else"))
    with pytest.raises(BadInput, match="goal gated: a different goal has this id"):
        other.client.import_file(exported)
    assert other.client.goals()["total"] == 1


def move(source, target, path):
    path.write_text("\n".join(source.client.export()), "utf-8")
    target.client.import_file(path)


def test_an_imported_goal_that_fits_only_under_its_pools_cap_is_woken(worker, other, tmp_path):
    worker.client.set_pool("p", turn_usd=0.5)
    quota = {"pool": "p", "usd": 1, "turn_usd": 1, "compute": 0.9}
    worker.client.submit(scripted(quota=quota))

    move(worker, other, tmp_path / "ledger.jsonl")
    other.drain()

    assert other.client.goal("g")["status"] == "complete"


def test_a_turn_that_was_running_at_the_export_takes_no_folder_from_another(
    worker, other, tmp_path
):
    (folder := tmp_path / "shared").mkdir()
    holders = []

    def export_and_import(_):
        move(worker, other, tmp_path / "ledger.jsonl")
        holders.extend(other.ledger.store.redis.hvals(other.ledger.keys.folders))

    worker.client.submit(scripted(export_and_import, "exported", workspace=str(folder)))
    other.client.submit(scripted(lambda _: worker.step() and None, "here", workspace=str(folder)))
    other.step()

    assert holders == [b"here"]


def test_a_pool_that_was_set_before_the_import_keeps_its_limits_and_takes_the_spend(
    exported, other
):
    other.client.set_pool("team", turns=3)

    other.client.import_file(exported)

    (pool,) = other.client.pools()
    assert (pool["turns"], pool["usd"], pool["used"]["turns"]) == (3, None, 2)


@pytest.mark.parametrize("turns", [1, 3], ids=["fewer turns", "more turns, but fewer tokens"])
def test_an_import_that_would_lose_a_pools_spend_is_refused(exported, other, turns):
    other.client.set_pool("team", turns=3)
    other.client.submit(scripted(goal_id="own", todos=many(turns), quota={"pool": "team"}))
    other.drain()

    with pytest.raises(BadInput, match="pool team: has a spend of its own"):
        other.client.import_file(exported)
    assert other.client.goals()["total"] == 1
