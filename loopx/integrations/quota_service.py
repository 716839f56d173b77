"""A quota provider reached over HTTP: the payload is POSTed, and the packet comes back."""

from typing import Any

import msgspec

from loopx.errors import ContractError
from loopx.integrations import http
from loopx.model.limits import KB
from loopx.model.units import SECOND, Millis

REPLY_BYTES = 64 * KB


class QuotaService(msgspec.Struct, frozen=True):
    url: str
    timeout: Millis = 5 * SECOND

    def __call__(self, payload: dict[str, Any]) -> dict[str, Any]:
        """Raises HttpError or ContractError, within the time-out."""
        reply = http.request(
            "POST", self.url, json=payload, timeout=self.timeout, most_bytes=REPLY_BYTES
        )
        if not reply.ok:
            raise http.HttpError(f"HTTP {reply.status}")
        if reply.is_cut:
            raise ContractError.at("reply", f"is over {REPLY_BYTES // KB} KB")
        try:
            return msgspec.json.decode(reply.body, type=dict[str, Any])
        except msgspec.DecodeError as error:
            raise ContractError.at("reply", f"is not a JSON object: {error}") from None
