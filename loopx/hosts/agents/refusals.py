"""Sorts a model service's errors into those that pass by waiting, and those that need a person.

Only the program's own report of an error is read, never text that a model or a tool wrote.
"""

import re
import time
from contextlib import suppress
from datetime import UTC, datetime

from loopx.model.host import HostReport, HostResult, HostStatus, Obstacle
from loopx.model.text import one_line
from loopx.model.units import DAY, SECOND
from loopx.process.environment import redact

LONGEST_WAIT = 31 * DAY
PAY = "Add credit to the account, raise its spending limit or renew its plan, or use another one"
CHOOSE_A_MODEL = "Set host.model to a model that the account can use"

_REGAINS_ACCESS = re.compile(r"regain access on (\d{4}-\d\d-\d\d) at (\d\d:\d\d) UTC")
# The services file these under the status of a bad request, or of a limit that passes.
_UNPAID = re.compile(
    r"billing_error|insufficient_quota|usage_not_included|oauth_org_not_allowed|credit balance"
    r"|API usage limits|spend(ing)? (cap|limit)|billing.hard.limit|out of credits"
    r"|Quota exceeded\. Check your plan|exceeded your current quota(?!.*retry)"
    r"|To use Codex with your ChatGPT plan|disabled organization|organization has been disabled"
    r"|(subscription|plan) has (expired|ended)|account.(is not active|deactivated)",
    re.IGNORECASE | re.DOTALL,
)
_NO_SUCH_MODEL = re.compile(r"model_not_found|model\b.{0,100}(does not exist|is not supported)")


def refusal(
    message: str, *, status: int | None, kind: str, resets_at: float | None, log_in: str
) -> HostReport | None:
    """Report an error as a wait or an obstacle. None if it is neither: the turn has failed.

    `status` is the HTTP status, `kind` the program's word for the error, and `resets_at` the
    Unix time at which the program says that a usage limit ends.
    """
    if until := _stated_time(message) or (resets_at if status == 429 else None):
        return limited(message, until)
    if status == 402 or _UNPAID.search(f"{kind} {message}"):
        return obstructed(message, PAY)
    if status in (401, 403):
        return obstructed(message, log_in)
    if status in (408, 429) or (status or 0) >= 500:
        return limited(message)
    if status == 404 or _NO_SUCH_MODEL.search(f"{kind} {message}"):
        return obstructed(message, CHOOSE_A_MODEL)
    return None


def obstructed(problem: str, fix: str) -> HostReport:
    return HostReport(trouble=Obstacle(one_line(redact(problem), 400), fix))


def limited(message: str, until: float | None = None) -> HostReport:
    """Ask to wait until a Unix time. With none, or one that has passed, LoopX backs off."""
    wait = min(round(((until or 0) - time.time()) * SECOND), LONGEST_WAIT)
    summary = one_line(redact(message), 400)
    return HostReport(
        HostResult(HostStatus.LIMITED, summary, retry_after=wait if wait > 0 else None)
    )


def _stated_time(message: str) -> float | None:
    with suppress(ValueError):
        if found := _REGAINS_ACCESS.search(message):
            return datetime.fromisoformat(" ".join(found.groups())).replace(tzinfo=UTC).timestamp()
    return None
