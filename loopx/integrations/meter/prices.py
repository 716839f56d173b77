"""What tokens cost: by the goal's own prices, or else by the table in `genai-prices`."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from loopx.integrations.meter.services import Service
from loopx.model.spec import Prices

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

Picos: TypeAlias = int
"""Millionths of a millionth of a dollar. Sums of them need no rounding."""

PICOS_IN_MICRO = 1_000_000
_MINOR_VERSION = re.compile(r"(\D+\d+)([-.])(\d\d?)(-[a-z]+)?(?:-[\d-]{8,10})?")


class Tokens(NamedTuple):
    """The tokens of one request. No token is in two fields."""

    fresh: int = 0
    cached: int = 0
    written: int = 0
    written_for_an_hour: int = 0
    output: int = 0

    @property
    def input(self) -> int:
        return sum(self) - self.output


class PriceList:
    def __init__(self, own: Prices | None) -> None:
        self.guessed: set[str] = set()
        """The models that the table lacks, and that were priced by their earlier versions."""
        self._own = own
        if own is None:  # The table takes a second to load, which no request should wait for.
            _entry("gpt-5", "", "openai")

    def cost(
        self, tokens: Tokens, model: str, service: Service, tier: Mapping[str, str]
    ) -> Picos | None:
        """Return None if the model, or the `tier` of service, has no known price."""
        if own := self._own:
            cached = own.input if own.cached_input is None else own.cached_input
            written = own.input if own.cache_write is None else own.cache_write
            rates = (own.input, cached, written, written, own.output)
            return sum(count * rate for count, rate in zip(tokens, rates, strict=True))
        if entry := _entry(model, service.url, service.maker):
            return _cost_by(entry, tokens, tier)
        entries = (_entry(name, service.url, service.maker) for name in _earlier_versions(model))
        costs = [_cost_by(entry, tokens, tier) for entry in entries if entry]
        if known := [cost for cost in costs if cost is not None]:
            self.guessed.add(model)
        return max(known, default=None)


def _earlier_versions(model: str) -> list[str]:
    """For `name-5-2`, those are `name-5`, `name-5-0` and `name-5-1`."""
    if not (found := _MINOR_VERSION.fullmatch(model)):
        return []
    major, dot, minor, variant = found.groups("")
    return [major + variant, *(f"{major}{dot}{older}{variant}" for older in range(int(minor)))]


@lru_cache(maxsize=256)
def _entry(model: str, url: str, maker: str) -> "PriceCalculation | None":
    """The seller is known by its address. Behind a gateway, the model's maker is assumed."""
    from genai_prices import Usage, calc_price

    bare = model.rpartition("/")[2]
    ways: list[tuple[str, dict[str, Any]]] = [
        (model, {"provider_api_url": url}),
        (bare, {"provider_id": maker}),
        (bare, {}),
    ]
    for name, seller in ways:
        with suppress(LookupError):
            found: PriceCalculation = calc_price(Usage(input_tokens=1), name, **seller)
            if found.model_price.output_mtok is not None:
                return found
    return None


def _cost_by(entry: "PriceCalculation", tokens: Tokens, tier: Mapping[str, str]) -> Picos | None:
    from genai_prices import Usage

    priced_tiers = {item for each in entry.model.price_variants or () for item in each.when.items()}
    if not priced_tiers.issuperset(tier.items()):
        return None
    usage = Usage(
        input_tokens=tokens.input,
        cache_read_tokens=tokens.cached,
        cache_write_tokens=tokens.written + tokens.written_for_an_hour,
        cache_write_1h_tokens=tokens.written_for_an_hour,
        output_tokens=tokens.output,
    )
    dollars = entry.model.calc_price(usage, entry.provider, price_context=tier).total_price
    return math.ceil(dollars * PICOS_IN_MICRO**2)
