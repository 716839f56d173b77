"""What a goal may spend, and what it has spent."""

from msgspec import Struct

from loopx.model.units import Micros, Millis


class Usage(Struct, frozen=True, omit_defaults=True):
    """What one turn used."""

    tokens: int = 0
    micros: Micros = 0


class Spend(Struct, frozen=True, omit_defaults=True):
    turns: int = 0
    tokens: int = 0
    micros: Micros = 0

    def __add__(self, other: "Spend") -> "Spend":
        return Spend(
            self.turns + other.turns, self.tokens + other.tokens, self.micros + other.micros
        )

    def __sub__(self, other: "Spend") -> "Spend":
        return self + Spend(-other.turns, -other.tokens, -other.micros)


class Allowance(Struct, frozen=True, omit_defaults=True):
    """The most that one turn may use. None is no limit."""

    tokens: int | None = None
    micros: Micros | None = None

    def is_exceeded_by(self, usage: Usage) -> bool:
        return (self.tokens is not None and usage.tokens > self.tokens) or (
            self.micros is not None and usage.micros > self.micros
        )


class Limits(Struct, frozen=True, omit_defaults=True):
    """The budget of a goal or a pool. None is no limit, and no window means it never renews."""

    window: Millis | None = None
    turns: int | None = None
    tokens: int | None = None
    micros: Micros | None = None
    turn_tokens: int | None = None
    turn_micros: Micros | None = None


class Quota(Limits, frozen=True, omit_defaults=True):
    turns: int | None = 50
    compute: float = 1.0
    replies: int = 20
    pool: str | None = None
    provider: str | None = None


class Charge(Struct, frozen=True, array_like=True):
    """Spend that leaves the rolling window together."""

    at: Millis
    turns: int = 0
    tokens: int = 0
    micros: Micros = 0
    replies: int = 0


class Waiter(Struct, frozen=True):
    """A goal that waits for room in a pool."""

    goal_id: str
    served_at: Millis
    wants: Spend


class Pool(Struct, frozen=True, omit_defaults=True):
    """A budget that goals share, as it stood when it was read."""

    name: str
    limits: Limits = Limits()
    used: Spend = Spend()
    """Within the window."""
    reserved: Spend = Spend()
    spent: Spend = Spend()
    """Over the pool's whole life."""
    renews_at: Millis | None = None
    """When the oldest charge leaves the window."""
    first_in_line: Waiter | None = None
    """A pool that renews keeps room for it, or goals with smaller turns could starve it."""
