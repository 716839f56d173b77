"""Samples, and the ratios that are made of them."""

import statistics
from dataclasses import dataclass, field


def percentile(samples, share):
    ordered = sorted(samples)
    return ordered[min(int(len(ordered) * share), len(ordered) - 1)]


@dataclass
class Figure:
    """One quantity, with a sample from each repeat."""

    name: str
    unit: str
    samples: list[float] = field(default_factory=list)

    @property
    def median(self):
        return statistics.median(self.samples)

    def __str__(self):
        spread = f"({_number(min(self.samples))} to {_number(max(self.samples))})"
        shown = f"{_number(self.median)} {self.unit}"
        return f"  {self.name:<58} {shown:<18} {spread if len(self.samples) > 1 else ''}"


@dataclass
class Target:
    name: str
    value: float
    at_least: float | None = None
    at_most: float | None = None

    @property
    def met(self):
        if self.at_least is not None:
            return self.value >= self.at_least
        return self.value <= self.at_most

    def __str__(self):
        bound = f"at most {self.at_most}" if self.at_least is None else f"at least {self.at_least}"
        verdict = "met" if self.met else "MISSED"
        return f"> {self.name:<58} {_number(self.value):<18} {verdict}: {bound}"


def alternate(repeats, unit, measures):
    """Take the measures in turn, so that a change in the machine's load falls on all alike."""
    figures = [Figure(name, unit) for name in measures]
    for _ in range(repeats):
        for figure, measure in zip(figures, measures.values(), strict=True):
            figure.samples.append(measure())
    return figures


def _number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
