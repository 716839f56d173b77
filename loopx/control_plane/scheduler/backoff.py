"""Delays that double."""

from loopx.model.units import MINUTE, Millis


def doubling(first: Millis, streak: int, most: Millis = 30 * MINUTE) -> Millis:
    return min(first << min(streak - 1, 32), most)
