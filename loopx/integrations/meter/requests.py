"""Reads a request to a model, in any of three dialects, for the most that it can use."""

import re
from collections.abc import Iterable, Iterator
from enum import Enum
from typing import Any

from msgspec import DecodeError
from msgspec.json import decode, encode

from loopx.model.caching import cached_property
from loopx.model.host import Obstacle
from loopx.model.text import one_line

WHOLE_CONTEXT = 1_100_000
"""The tokens that input counts as when its size cannot be seen."""
_FRAMING = 16
_TOOL_INSTRUCTIONS = 1_000
"""A service adds these for tools, and again for each tool whose definition is its own."""
_SHORTEST_REPLY = 16
_LEAST_THINKING = 1_024

_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_NOT_INPUT = (*_LIMITS, "stream", "stream_options", "metadata", "client_metadata")
_UNBOUNDED = (
    *("mcp_servers", "container", "fallbacks", "background", "web_search_options"),
    *("prediction", "audio", "best_of", "models", "plugins"),
)
_HOSTS_OWN_TOOLS = re.compile(
    r"custom|function|namespace|local_shell|apply_patch|(bash|text_editor|computer|memory)_\d+"
)
_REFERENCES = ("previous_response_id", "conversation", "prompt")
_UNSEEN = ("input_file", "file", "item_reference", "container_upload")
_ORDINARY_TIERS = (None, "auto", "default", "standard", "standard_only", "global", "not_available")


class Dialect(Enum):
    """Each one's maker, the output limit of a request that names none, and an image's tokens."""

    MESSAGES = ("anthropic", 32_000, 5_000)
    RESPONSES = ("openai", 32_000, 50_000)
    CHAT = ("openai", 16_384, 50_000)

    def __init__(self, maker: str, usual_limit: int, image_tokens: int) -> None:
        self.maker, self.usual_limit, self.image_tokens = maker, usual_limit, image_tokens


class Unbounded(Exception):
    """The meter cannot tell the most that a request could cost."""

    def __init__(self, what: str, fix: str) -> None:
        self.obstacle = Obstacle(f"The meter refused a request, since {what}", fix)


class Request:
    """Raises ValueError for what is no request, and Unbounded for one that has no worst case."""

    def __init__(self, dialect: Dialect, raw: bytes) -> None:
        self.dialect = dialect
        try:
            self._body: dict[str, Any] = decode(raw)
            self._read(encode(self._body))
        except (DecodeError, TypeError, AttributeError, KeyError, RecursionError) as error:
            raise ValueError("it does not have the shape of a request to a model") from error

    def _read(self, encoded: bytes) -> None:
        body = self._body
        self.model: str = body["model"].strip()
        # A cheaper class is only asked for. The reply says whether it was given.
        self.tier = {name: tier for name, tier in tier_of(body).items() if tier != "flex"}
        limits = [_count(name, body[name]) for name in _LIMITS if body.get(name) is not None]
        self.limit = max(limits, default=self.dialect.usual_limit)
        self.choices = _count("n", body.get("n") or 1)
        self._thinking = _count(
            "budget_tokens", (body.get("thinking") or {}).get("budget_tokens") or 1
        )
        self._stream_options = (body.get("stream_options") or {}) | {"include_usage": True}
        shortest = _LEAST_THINKING + 1 if self._thinking >= _LEAST_THINKING else _SHORTEST_REPLY
        self.least_limit = min(self.limit, shortest)
        self.may_write_cache = self.dialect is not Dialect.MESSAGES or b'"cache_control"' in encoded
        self.may_cache_for_an_hour = b'"ttl":"1h"' in encoded
        self._blocks = list(_blocks(self._items))
        self._refuse_unbounded()
        self.unseen = next(self._unseen_inputs(), "")
        """The name of some input whose size the request does not show."""
        tools = body.get("tools") or ()
        hidden = sum(tool.get("type") not in (None, "function", "custom") for tool in tools)
        added = _FRAMING + _TOOL_INSTRUCTIONS * (bool(tools) + hidden)
        seen = len(encoded) + self._for_images(self._blocks) + added
        self.most_input = max(seen, WHOLE_CONTEXT) if self.unseen else seen
        """No token is shorter than a byte."""

    def added_to(self, earlier: "Request") -> int | None:
        """Return the most tokens that it has beyond `earlier`, or None unless it continues that."""
        (settings, items), (same, first) = self._content, earlier._content
        if self.unseen or settings != same or items[: len(first)] != first:
            return None
        more = self._items[len(first) :]
        return len(encode(more)) + self._for_images(_blocks(more)) + _FRAMING

    def with_limit(self, limit: int) -> bytes:
        """Return what is sent on: the very fields that were read, and this limit on the output."""
        body = dict(self._body)
        if self.dialect is Dialect.CHAT:
            # OpenAI's own models refuse the older name, and other servers know no other.
            is_openais = re.match(r"gpt-|o\d|chatgpt", self.model)
            named = [name for name in _LIMITS[:2] if body.get(name)] or [_LIMITS[bool(is_openais)]]
            if body.get("stream"):
                body["stream_options"] = self._stream_options
        else:
            named = ["max_tokens" if self.dialect is Dialect.MESSAGES else "max_output_tokens"]
        body |= dict.fromkeys(named, limit)
        if limit < self.limit and limit <= self._thinking:
            body["thinking"] = body["thinking"] | {"budget_tokens": limit - 1}
        return encode(body)

    @property
    def _items(self) -> list[Any]:
        items = self._body.get("input" if self.dialect is Dialect.RESPONSES else "messages")
        return items if isinstance(items, list) else [items]

    @cached_property
    def _content(self) -> tuple[Any, list[Any]]:
        left_out = (*_NOT_INPUT, "input" if self.dialect is Dialect.RESPONSES else "messages")
        settings = {k: _comparable(v) for k, v in self._body.items() if k not in left_out}
        return settings, _comparable(self._items)

    def _refuse_unbounded(self) -> None:
        body = self._body
        for tool in _all_tools([body, *self._blocks]):
            kind = tool.get("type") or "custom"
            if not _HOSTS_OWN_TOOLS.fullmatch(kind) and tool.get("execution") != "client":
                what = f'the service runs the tool "{one_line(kind, 60)}" at a cost with no bound'
                raise Unbounded(what, "Take that tool from the host, or remove host.meter")
        managed = encode(body.get("context_management"))
        features = (
            *(name for name in _UNBOUNDED if body.get(name) not in (None, False, [])),
            *(["compaction by the service"] if b'"type":"compact' in managed else []),
            *(["audio"] if any(b.get("type") == "input_audio" for b in self._blocks) else []),
            *(["a model that searches"] if re.search("search|:online", self.model) else []),
        )
        for feature in features:
            fix = "Turn that off in the host, or remove host.meter"
            raise Unbounded(f"it uses {feature}, whose cost has no bound", fix)

    def _unseen_inputs(self) -> Iterator[str]:
        yield from (name for name in _REFERENCES if self._body.get(name))
        for block in self._blocks:
            kind = block.get("type")
            is_stored = kind in (None, "reasoning") and block.get("id") and "role" not in block
            if kind in _UNSEEN or (is_stored and not block.get("encrypted_content")):
                yield str(kind or "item_reference")
            elif kind == "document" and block["source"]["type"] not in ("text", "content"):
                yield "a document"

    def _for_images(self, blocks: Iterable[dict[str, Any]]) -> int:
        """An image counts by a fixed rule, and not by its bytes."""
        kinds = ("image", "input_image", "image_url", "computer_screenshot")
        images = [block for block in blocks if block.get("type") in kinds]
        return sum(self.dialect.image_tokens - len(_picture_in(image)) for image in images)


def tier_of(fields: dict[str, Any]) -> dict[str, str]:
    """Return what a request or a reply says of a class of service that has its own prices."""
    named = {name: fields.get(name) for name in ("service_tier", "speed", "inference_geo")}
    return {name: str(value) for name, value in named.items() if value not in _ORDINARY_TIERS}


def _all_tools(owners: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    for owner in owners:
        if tools := owner.get("tools"):
            yield from tools
            yield from _all_tools(tools)


def _blocks(value: Any) -> Iterator[dict[str, Any]]:
    """Yield the messages and their parts, but nothing from a tool's arguments, which are text."""
    for block in value if isinstance(value, list) else [value]:
        if isinstance(block, dict):
            yield block
            for name in ("content", "output", "source"):
                if isinstance(inner := block.get(name), list | dict):
                    yield from _blocks(inner)


def _picture_in(image: dict[str, Any]) -> str:
    inner = image.get("source") or image.get("image_url")
    picture = inner.get("data") or inner.get("url") if isinstance(inner, dict) else inner
    return picture if isinstance(picture, str) else ""


def _comparable(value: Any) -> Any:
    """Leave out the cache's marks, which a host moves from one request to the next."""
    if isinstance(value, list):
        return [_comparable(each) for each in value]
    if not isinstance(value, dict):
        return value
    content = value.get("content")
    if "role" in value and isinstance(content, str):
        content = [{"type": "text", "text": content}]
    return value | {"cache_control": None, "content": _comparable(content)}


def _count(name: str, value: object) -> int:
    if type(value) is not int or value < 1:
        raise ValueError(f"{name} must be a whole number above 0")
    return value
