"""What command and python hosts have in common: the request they get, and the result they give."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from loopx.errors import ContractError
from loopx.hosts.base import HostCall
from loopx.inputs.host_result import parse_host_result, parse_usage
from loopx.model.budget import Usage
from loopx.model.host import HostReport, HostResult
from loopx.model.limits import MESSAGE_BYTES, SUMMARY_CHARS
from loopx.model.text import head, printable, tail
from loopx.model.units import format_duration, usd
from loopx.process.environment import redact

_CAUSE_CHARS = 600
_OUTPUT_CHARS = 1_300


def request_of(call: HostCall) -> dict[str, Any]:
    micros = call.allowance.micros
    allowance = {"tokens": call.allowance.tokens, "usd": None if micros is None else usd(micros)}
    return {"workspace": str(call.workspace), "allowance": allowance, **call.request}


def highest(one: Usage, other: Usage) -> Usage:
    """Take the higher of each figure: a host cannot take back usage that it has reported."""
    return Usage(max(one.tokens, other.tokens), max(one.micros, other.micros))


def usage_in(result: object) -> Usage:
    """Read each figure of usage that is readable, whatever is wrong with the rest of the result."""
    usage = Usage()
    if isinstance(result, Mapping) and isinstance(figures := result.get("usage"), Mapping):
        for name in ("tokens", "usd"):
            with suppress(ContractError, KeyError):
                usage = highest(usage, parse_usage({name: figures[name]}))
    return usage


def summary_limit(request: Mapping[str, object]) -> int:
    """Say how many characters of the summary are kept. A reply to a person can be longer."""
    return MESSAGE_BYTES if request.get("action") == "inbox_reply" else SUMMARY_CHARS


def report_of(
    result: object, seen: Usage, version: str, output: str = "", limit: int = SUMMARY_CHARS
) -> HostReport:
    """Report on a host that ended well. `seen` is the usage that it reported on the way."""
    try:
        parsed = HostResult() if result is None else parse_host_result(result, limit)
    except ContractError as error:
        cause = f"The host's result is not valid: {error}"
        return failure(cause, highest(seen, usage_in(result)), version, output)
    usage = highest(seen, parsed.usage)
    return HostReport(result=replace(parsed, usage=usage), usage=usage, version=version)


def failure(cause: str, usage: Usage, version: str, output: str = "") -> HostReport:
    # Redact first: a secret that has been cut in two is no longer recognised.
    cause, output = (redact(printable(text)).strip() for text in (cause, output))
    text = f"{head(cause, _CAUSE_CHARS)}\n{tail(output, _OUTPUT_CHARS)}"
    return HostReport(failure=text.strip(), usage=usage, version=version)


def timed_out(call: HostCall) -> str:
    return f"The host timed out after {format_duration(call.spec.timeout)} (host.timeout)."
