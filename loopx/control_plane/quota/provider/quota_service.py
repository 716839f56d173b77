"""A quota provider reached over HTTP: the payload is POSTed, and the packet comes back."""

import urllib.request
from collections.abc import Callable
from typing import Any, TypeAlias

import msgspec

from loopx.errors import ContractError
from loopx.model.limits import KB
from loopx.model.units import SECOND, Millis

REPLY_BYTES = 64 * KB

Post: TypeAlias = Callable[[str, bytes, Millis], bytes]


def post_json(url: str, body: bytes, timeout: Millis) -> bytes:
    request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
    with urllib.request.urlopen(request, timeout=timeout / SECOND) as response:
        reply: bytes = response.read(REPLY_BYTES + 1)
    return reply


class QuotaService(msgspec.Struct, frozen=True):
    url: str
    timeout: Millis = 5 * SECOND
    post: Post = post_json

    def __call__(self, payload: dict[str, Any]) -> dict[str, Any]:
        reply = self.post(self.url, msgspec.json.encode(payload), self.timeout)
        if len(reply) > REPLY_BYTES:
            raise ContractError.at("reply", f"is over {REPLY_BYTES // KB} KB")
        try:
            return msgspec.json.decode(reply, type=dict[str, Any])
        except msgspec.DecodeError as error:
            raise ContractError.at("reply", f"is not a JSON object: {error}") from None
