from datetime import UTC, datetime

import pytest

from loopx.control_plane.scheduler.monitor_todo import next_poll, reschedule
from loopx.model.monitor import Monitor
from loopx.model.spec import MonitorSpec
from loopx.model.units import MINUTE, SECOND


def millis(utc):
    return int(datetime.fromisoformat(utc).replace(tzinfo=UTC).timestamp() * SECOND)


def polls(cron, start, count):
    """In UTC, for a line in Berlin. Each poll takes a moment, as real ones do."""
    spec, now = MonitorSpec(file="f", cron=cron, timezone="Europe/Berlin"), millis(start)
    for _ in range(count):
        now = next_poll(spec, now + 1500)
        yield f"{datetime.fromtimestamp(now / SECOND, UTC):%d %H:%M}"


@pytest.mark.parametrize(
    ("cron", "start", "expected"),
    [
        ("0 9 * * *", "2027-03-27T00:00", ["27 08:00", "28 07:00", "29 07:00"]),
        ("30 2 * * *", "2027-03-27T00:00", ["27 01:30", "28 01:00", "29 00:30"]),
        ("*/30 * * * *", "2027-03-28T00:10", ["28 00:30", "28 01:00", "28 01:30"]),
    ],
)
def test_no_poll_is_lost_when_clocks_go_forward(cron, start, expected):
    assert list(polls(cron, start, 3)) == expected


@pytest.mark.parametrize(
    ("cron", "start", "expected"),
    [
        ("0 9 * * *", "2027-10-30T00:00", ["30 07:00", "31 08:00", "01 08:00"]),
        ("30 2 * * *", "2027-10-30T00:00", ["30 00:30", "31 00:30", "01 01:30"]),
        ("30 2 * * *", "2027-10-31T01:10", ["01 01:30", "02 01:30", "03 01:30"]),
        ("*/30 * * * *", "2027-10-31T00:10", ["31 00:30", "31 01:00", "31 01:30", "31 02:00"]),
    ],
)
def test_no_poll_is_doubled_when_clocks_go_back(cron, start, expected):
    assert list(polls(cron, start, len(expected))) == expected


def test_a_line_for_weekdays_skips_the_weekend():
    assert list(polls("0 9 * * 1-5", "2027-01-08T00:00", 2)) == ["08 08:00", "11 08:00"]


def test_errors_back_off_by_doubling_up_to_half_an_hour():
    def delay(errors):
        monitor = Monitor("m", MonitorSpec(file="f", every=MINUTE), errors=errors)
        reschedule(monitor, 0)
        return monitor.due_at // MINUTE

    assert [delay(errors) for errors in (0, 1, 2, 3, 4, 5, 500)] == [1, 2, 4, 8, 16, 30, 30]
