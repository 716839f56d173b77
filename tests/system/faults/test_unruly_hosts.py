"""Hosts that flood, fork, hang or fill the disk."""

from pathlib import Path

import psutil
import pytest

from tests.support.fleet import CELERY
from tests.support.waiting import wait_for
from tests.system.faults.rig import PATIENCE

MB = 2**20


def test_a_flood_leaves_the_workers_memory_flat_and_the_log_capped(rig):
    worker = rig.start_worker(LOOPX_LEASE_TTL="30s")
    memory = psutil.Process(worker.pid).memory_info
    rig.complete(rig.submit("warm-up", "flood 8"))
    before, seen = memory().rss, []

    rig.submit("flood", "flood 256")
    wait_for(lambda: seen.append(memory().rss) or rig.results("flood"), PATIENCE)

    assert rig.results("flood") == ["validated_completion"]
    assert max(seen) - before < 32 * MB
    assert rig.server.client.info("memory")["used_memory"] < 16 * MB
    assert "bytes left out" in str(rig.client.logs("flood"))


def test_a_host_that_forks_or_hangs_is_ended_whole_and_its_turn_gives_the_cause(rig):
    worker = rig.start_worker()
    rig.complete(rig.submit("forks", "fork"), rig.submit("hangs", "hang", timeout="2s"))

    assert len(rig.stage.entries("daemon", "forks")) >= 20
    rig.wait_until_dead(rig.stage.entries())
    assert "timed out after 2s" in rig.receipts("hangs")[0]["summary"]
    rig.assert_charged_once_per_start("forks", 1)
    rig.assert_charged_once_per_start("hangs", 2)
    assert worker.alive


def test_a_host_that_fills_the_disk_settles_with_the_cause_and_work_resumes_with_space(rig):
    """The worker's home and temporary folder are on a 4 MB disk that only it can see."""
    (disk := rig.folder / "disk").mkdir()
    mount = 'mount -t tmpfs -o size=4m tmpfs "$0" && mkdir "$0/tmp" && exec "$@"'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, disk, *CELERY, "worker"]
    worker = rig.start(command, LOOPX_HOME=disk / "home", TMPDIR=disk / "tmp")
    worker.wait_for_log(" ready.")

    rig.submit("fills", "fill", quota={"turns": 1})
    receipt, *_ = wait_for(lambda: rig.receipts("fills"), PATIENCE)
    assert receipt["result_kind"] == "host_failure"
    assert "is full" in receipt["summary"]

    # With not even room for its request, no host starts and nothing is charged.
    (ballast,) = Path(f"/proc/{worker.pid}/root{disk}").glob("home/**/ballast")
    with pytest.raises(OSError, match="No space"), ballast.open("ab") as file:
        file.write(bytes(MB))
    rig.client.set_quota("fills", turns=2)
    wait_for(lambda: rig.client.goal("fills")["standing"] == "unhealthy", PATIENCE)
    assert "No space left" in rig.client.should_run("fills")["reason"]

    ballast.unlink()
    rig.client.retry("fills")
    rig.complete("fills")
    rig.assert_charged_once_per_start("fills", 2)
