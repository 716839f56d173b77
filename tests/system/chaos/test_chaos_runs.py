import shlex
import subprocess
import sys

import pytest

from tests.support.fleet import REPOSITORY

CALM = "--faults 2 --only double_messages"


def chaos(tmp_path, monkeypatch, arguments):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    command = [sys.executable, "-m", "tests.system.chaos", *shlex.split(arguments)]
    ran = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    print(ran.stdout, ran.stderr)
    return ran


@pytest.mark.timeout(600)
def test_the_promises_hold_through_a_minute_of_random_faults(tmp_path, monkeypatch):
    ran = chaos(tmp_path, monkeypatch, "--seed 1 --seconds 60")
    assert (ran.returncode, ran.stdout.splitlines()[-1]) == (0, "PASSED")


@pytest.mark.timeout(400)
@pytest.mark.parametrize(
    ("guard", "rule", "arguments"),
    [
        ("fence", "overlap", "--seed 1 --goals 12 --kinds plain --faults 2 --only freeze_worker"),
        (
            "reservation",
            "start_past_a_budget",
            f"--seed 1 --goals 4 --kinds 'git parallel tight' {CALM}",
        ),
        ("meter", "bill_past_a_limit", f"--seed 2 --goals 8 --kinds metered {CALM}"),
    ],
    ids=["fence", "reservation", "meter"],
)
def test_the_run_fails_when_a_guard_is_taken_out(tmp_path, monkeypatch, guard, rule, arguments):
    ran = chaos(tmp_path, monkeypatch, f"--workers 2 --issues 0 --without {guard} {arguments}")
    assert ran.returncode == 1
    assert f"FAILED {rule}" in ran.stdout
