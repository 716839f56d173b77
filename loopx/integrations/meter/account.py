"""One turn's account: each request's worst case is reserved first, and settled from its reply."""

import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from loopx.errors import LeaseLost
from loopx.integrations.meter.prices import PICOS_IN_MICRO, Picos, PriceList, Tokens
from loopx.integrations.meter.replies import Reply
from loopx.integrations.meter.requests import WHOLE_CONTEXT, Request, Unbounded
from loopx.integrations.meter.services import Service
from loopx.model.budget import Allowance, Usage
from loopx.model.text import one_line

_REQUESTS_REMEMBERED = 4
_MILLION = 1_000_000


class OutOfBudget(Exception):
    """The allowance cannot pay for a request, even with the shortest reply."""


class _Cost(NamedTuple):
    tokens: int = 0
    picos: Picos = 0

    @property
    def usage(self) -> Usage:
        return Usage(self.tokens, -(-self.picos // PICOS_IN_MICRO))


class _Quote(NamedTuple):
    """A request's worst case: for its input, and for each token of its limit on output."""

    input: _Cost
    each: _Cost

    def at(self, limit: int) -> _Cost:
        return _Cost(*(i + each * limit for i, each in zip(self.input, self.each, strict=True)))


@dataclass(eq=False)
class Reservation:
    request: Request
    service: Service
    limit: int
    """The output that it pays for."""
    worst: _Cost


class Account:
    """Safe from any thread. Spend and reservations together never pass the allowance."""

    def __init__(
        self, allowance: Allowance, prices: PriceList, save: Callable[[Usage], None]
    ) -> None:
        """`save` stores what a lost worker would be charged. If it raises, no request leaves."""
        self.needed: Usage | None = None
        """The least that would have paid for a request that was refused."""
        self.has_cut_a_reply = False
        self.has_continued = False
        """A request that was refused continued one that this account had paid for."""
        self._allowance, self._prices, self._save = allowance, prices, save
        self._spent = _Cost()
        self._open: set[Reservation] = set()
        self._counted: deque[tuple[Request, int]] = deque(maxlen=_REQUESTS_REMEMBERED)
        self._added_by_service = 0
        self._is_closed = False
        self._changed = threading.Condition()

    def reserve(self, request: Request, service: Service) -> Reservation:
        """Wait until the request can be paid for, with a shorter reply if need be.

        Raises OutOfBudget, Unbounded, or LeaseLost once the account is closed.
        """
        with self._changed:
            while not self._is_closed:
                quote = self._quote(request, service, request.most_input + self._added_by_service)
                known = None
                if self._affordable(request, quote) < request.limit and (
                    known := self._known_input(request)
                ):
                    quote = self._quote(request, service, min(known, quote.input.tokens))
                limit = self._affordable(request, quote)
                if limit < request.limit and self._open:
                    self._changed.wait()  # Those under way will give back most of what they took.
                elif limit >= request.least_limit:
                    return self._add(Reservation(request, service, limit, quote.at(limit)))
                elif request.unseen:
                    what = f"{request.unseen} counts as {WHOLE_CONTEXT:,} tokens, which do not fit"
                    raise Unbounded(what, "Have the host send text, or raise the turn's allowance")
                else:
                    self.needed = quote.at(request.least_limit).usage
                    self.has_continued = known is not None
                    raise OutOfBudget
            raise LeaseLost("The turn has ended")

    def settle(self, reservation: Reservation, reply: Reply | None) -> None:
        """Charge what the reply used, or the reservation if that is unknown. None is free."""
        request, service = reservation.request, reservation.service
        used = reply.used() if reply else Tokens()
        with self._changed:
            if reservation not in self._open:
                return
            cost = reservation.worst if used is None else _Cost()
            if reply and used and any(used):
                picos = self._prices.cost(used, reply.model, service, reply.tier or request.tier)
                if picos is None:
                    picos = self._prices.cost(used, request.model, service, request.tier)
                cost = _Cost(sum(used), picos or 0)
                self._counted.append((request, used.input))
                self._added_by_service = max(
                    self._added_by_service, used.input - request.most_input
                )
                self.has_cut_a_reply |= request.limit > reservation.limit <= used.output
            self._open.remove(reservation)
            self._spent = _sum(self._spent, cost)
            self._changed.notify_all()
            self._save(self._total().usage)

    def close(self, seconds: float) -> Usage:
        """Take no more requests, wait a little for those under way, and return the charge."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._open, seconds)
            self._spent, self._open = self._total(), set()
            return self._spent.usage

    def _add(self, reservation: Reservation) -> Reservation:
        self._save(_sum(self._total(), reservation.worst).usage)
        self._open.add(reservation)
        return reservation

    def _total(self) -> _Cost:
        return _sum(self._spent, *(reservation.worst for reservation in self._open))

    def _known_input(self, request: Request) -> int | None:
        """Bound the input by the service's own count of an earlier request that it continues."""
        added = ((request.added_to(earlier), count) for earlier, count in self._counted)
        return min((count + more for more, count in added if more is not None), default=None)

    def _quote(self, request: Request, service: Service, tokens: int) -> _Quote:
        """No cache is counted on: all of the input has the dearest price that it could have."""

        def cost(tokens: Tokens) -> Picos:
            picos = self._prices.cost(tokens, request.model, service, request.tier)
            if picos is None and self._allowance.micros is not None:
                named = one_line(" ".join((request.model, *request.tier.values())), 100)
                fix = "Give host.prices, with the `input` and `output` price of a million tokens"
                raise Unbounded(f'the model "{named}" has no known price', fix)
            return picos or 0

        fresh = dearest = cost(Tokens(tokens))
        if request.may_write_cache:
            dearest = max(dearest, cost(Tokens(written=tokens)))
        if request.may_cache_for_an_hour:
            dearest = max(dearest, cost(Tokens(written_for_an_hour=tokens)))
        each = -((fresh - cost(Tokens(tokens, output=_MILLION))) // _MILLION)
        return _Quote(_Cost(tokens, dearest), _Cost(request.choices, each * request.choices))

    def _affordable(self, request: Request, quote: _Quote) -> int:
        """Return the longest reply that what is left can pay for, up to the request's own limit."""
        tokens, micros = self._allowance.tokens, self._allowance.micros
        limits = (tokens, None if micros is None else micros * PICOS_IN_MICRO)
        longest = request.limit
        for most, taken, each in zip(
            limits, _sum(self._total(), quote.input), quote.each, strict=True
        ):
            if most is not None and taken + each * longest > most:
                longest = (most - taken) // each if each else 0
        return longest


def _sum(*costs: _Cost) -> _Cost:
    return _Cost(sum(cost.tokens for cost in costs), sum(cost.picos for cost in costs))
