"""The parts of Claude Code's `stream-json` output and conversation file that LoopX reads."""

from typing import Any

from msgspec import Struct, field

from loopx.model.budget import Usage
from loopx.model.units import DOLLAR


class Tokens(Struct):
    input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    output_tokens: int | None = None


class Block(Struct):
    type: str = ""
    id: str = ""
    text: str = ""
    name: str = ""
    input: dict[str, Any] = {}
    content: "str | list[Block] | None" = None


class Message(Struct):
    id: str = ""
    usage: Tokens | None = None
    content: str | list[Block] = []

    @property
    def blocks(self) -> list[Block]:
        return [] if isinstance(self.content, str) else self.content


class ModelUsage(Struct, rename="camel"):
    input_tokens: int = 0
    cache_creation_input_tokens: int = 0
    cache_read_input_tokens: int = 0
    output_tokens: int = 0
    usd: float = field(default=0, name="costUSD")


def total_of(by_model: dict[str, ModelUsage]) -> Usage:
    tokens = sum(
        m.input_tokens + m.cache_creation_input_tokens + m.cache_read_input_tokens + m.output_tokens
        for m in by_model.values()
    )
    return Usage(tokens, round(sum(m.usd for m in by_model.values()) * DOLLAR))


class ApiEvent(Struct):
    message: Message | None = None
    usage: Tokens | None = None


class RateLimit(Struct, rename="camel"):
    status: str = ""
    resets_at: float | None = None


class System(Struct, tag="system"):
    subtype: str = ""
    session_id: str = ""
    content: object = None
    tool_name: str = ""
    tool_use_id: str = ""
    decision_reason: str = ""


class Streamed(Struct, tag="stream_event"):
    event: ApiEvent
    parent_tool_use_id: str | None = None


class Assistant(Struct, tag="assistant"):
    message: Message
    parent_tool_use_id: str | None = None
    error: str | None = None
    """Set by the program, never by the model."""
    api_error_status: int | None = None
    api_error_type: str | None = None


class ToolResults(Struct, tag="user"):
    message: Message


class RateLimitChanged(Struct, tag="rate_limit_event"):
    rate_limit_info: RateLimit


class Result(Struct, tag="result"):
    subtype: str = ""
    is_error: bool = False
    result: str | None = None
    errors: list[str] | None = None
    structured_output: object = None
    running_total: dict[str, ModelUsage] = field(default={}, name="modelUsage")
    model_usage_since_last_result: dict[str, ModelUsage] | None = None


class Output(Struct):
    event: System | Streamed | Assistant | ToolResults | RateLimitChanged | Result


class BudgetNote(Struct):
    type: str
    used: float


class Attachment(Struct):
    """Under a money cap, the conversation file notes the cost so far before each request."""

    attachment: BudgetNote
