"""What `loopx goal check` says of the most that a goal can cost."""

import pytest

from tests.cli.goals import goal_file

METERED = {"kind": "claude", "meter": True}


@pytest.fixture
def worst_case(loopx, tmp_path):
    def check(**fields):
        file = goal_file(tmp_path, **{"host": METERED, **fields})
        return loopx("goal", "check", file, "--format", "json").json["goals"][0]["worst_case"]

    return check


@pytest.mark.parametrize(
    ("quota", "usd"),
    [
        ({"usd": 10}, 10 + 20 * 1),
        ({"usd": 10, "turn_usd": 2, "replies": 3}, 10 + 3 * 2),
        ({"turns": 4, "turn_usd": 0.5, "replies": 0}, 4 * 0.5),
        ({"usd": 10, "compute": 0.5, "replies": 2}, 5 + 2 * 0.5),
        ({"turns": 4}, None),
        ({"turns": "unlimited", "turn_usd": 1}, None),
    ],
)
def test_the_bound_is_the_work_plus_every_reply(worst_case, quota, usd):
    found = worst_case(quota=quota)

    assert found["usd"] == usd
    assert (f"at most ${usd:.2f}" if usd else "no bound in dollars") in found["text"]


@pytest.mark.parametrize(
    ("fields", "said", "hard"),
    [
        ({"host": "claude"}, "plus overshoot", False),
        ({"host": "codex"}, "plus overshoot", False),
        ({}, "can spend past the meter", False),
        ({"sandbox": True}, "if people send messages.", True),
    ],
)
def test_only_a_meter_in_a_sandbox_makes_the_bound_hard(worst_case, tmp_path, fields, said, hard):
    found = worst_case(quota={"usd": 5}, workspace=str(tmp_path), **fields)

    assert (found["usd"], said in found["text"], found["hard"]) == (15, True, hard)
