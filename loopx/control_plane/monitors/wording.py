"""What `why` says of a monitor that a goal waits on."""

from loopx.model.monitor import Monitor


def describe_monitor(monitor: Monitor) -> str:
    if monitor.errors:
        times = "once" if monitor.errors == 1 else f"{monitor.errors} times in a row"
        return f"the probe of monitor {monitor.id} has failed {times}: {monitor.error}"
    if not monitor.spec.has_probe:
        return f"waiting for the monitor {monitor.id} to be fed from outside"
    polls = "1 poll" if monitor.polls == 1 else f"{monitor.polls:,} polls"
    answer = f". Its URL last gave {monitor.answer}" if monitor.answer else ""
    return f"waiting on the monitor {monitor.id}, at no cost ({polls} so far){answer}"
