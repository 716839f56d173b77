"""Goals that wait for each other."""

from collections.abc import Mapping


def find_cycles(links: Mapping[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
    """Map each id that can never start to the cycle that it is in, or that it waits for."""
    waiters: dict[str, list[str]] = {}
    stuck = {goal: {other for other in after if other in links} for goal, after in links.items()}
    for goal, after in stuck.items():
        for other in after:
            waiters.setdefault(other, []).append(goal)
    free = [goal for goal, after in stuck.items() if not after]
    while free:
        del stuck[goal := free.pop()]
        for waiter in waiters.get(goal, ()):
            stuck[waiter].discard(goal)
            if not stuck[waiter]:
                free.append(waiter)
    cycles: dict[str, tuple[str, ...]] = {}
    for goal in stuck:
        path: dict[str, int] = {}
        while goal not in path and goal not in cycles:
            path[goal], goal = len(path), min(stuck[goal])
        cycle = cycles.get(goal) or _closed(list(path)[path[goal] :])
        cycles |= dict.fromkeys(path, cycle)
    return cycles


def _closed(ring: list[str]) -> tuple[str, ...]:
    """Write a cycle from its least id, so that it reads the same wherever it was found."""
    start = ring.index(min(ring))
    return (*ring[start:], *ring[: start + 1])
