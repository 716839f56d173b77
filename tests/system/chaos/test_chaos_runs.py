import subprocess
import sys

import pytest

from tests.support.fleet import REPOSITORY


def chaos(tmp_path, monkeypatch, arguments):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    command = [sys.executable, "-m", "tests.system.chaos", *arguments.split()]
    ran = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    print(ran.stdout, ran.stderr)
    return ran


@pytest.mark.timeout(600)
def test_the_promises_hold_through_a_minute_of_random_faults(tmp_path, monkeypatch):
    ran = chaos(tmp_path, monkeypatch, "--seed 1 --seconds 60")
    assert (ran.returncode, ran.stdout.splitlines()[-1]) == (0, "PASSED")


def test_the_run_fails_when_the_fence_is_taken_out(tmp_path, monkeypatch):
    arguments = "--seed 1 --workers 2 --goals 12 --faults 2 --only freeze_worker --no-fencing"
    ran = chaos(tmp_path, monkeypatch, arguments)
    assert ran.returncode == 1
    assert "FAILED overlap" in ran.stdout
