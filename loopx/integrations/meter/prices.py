"""What tokens cost: by the goal's own prices, or else by the table in `genai-prices`."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

from loopx.integrations.meter.services import Service
from loopx.model.spec import Prices

Picos: TypeAlias = int
"""Millionths of a millionth of a dollar. Sums of them need no rounding."""

PICOS_IN_MICRO = 1_000_000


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
        self._own = own
        # The table takes a second to load, which no request should wait for.
        self.cost(Tokens(1), "gpt-5", Service("openai", "", "", ""), {})

    def cost(
        self, tokens: Tokens, model: str, service: Service, tier: Mapping[str, str]
    ) -> Picos | None:
        """Return None if the model, or the `tier` of service, has no known price."""
        if own := self._own:
            cached = own.input if own.cached_input is None else own.cached_input
            written = own.input if own.cache_write is None else own.cache_write
            rates = (own.input, cached, written, written, own.output)
            return sum(count * rate for count, rate in zip(tokens, rates, strict=True))
        from genai_prices import Usage, calc_price

        usage = Usage(
            input_tokens=tokens.input,
            cache_read_tokens=tokens.cached,
            cache_write_tokens=tokens.written + tokens.written_for_an_hour,
            cache_write_1h_tokens=tokens.written_for_an_hour,
            output_tokens=tokens.output,
        )
        # The seller is known by its address. Behind a gateway, the model's maker is assumed.
        sellers: list[dict[str, Any]] = [
            {"provider_api_url": service.url},
            {"provider_id": service.maker},
            {},
        ]
        for seller in sellers:
            with suppress(LookupError):
                found = calc_price(usage, model, price_context=tier, **seller)
                tiers = {
                    item for each in found.model.price_variants or () for item in each.when.items()
                }
                if found.model_price.output_mtok is not None and tiers >= set(tier.items()):
                    return int(found.total_price * PICOS_IN_MICRO**2)
        return None
