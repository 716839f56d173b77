"""What `loopx quota should-run` prints for a decision."""

from collections.abc import Collection
from typing import Any

from loopx.control_plane.quota.decision import Decision
from loopx.control_plane.quota.should_run_packet import _build_quota_should_run_payload
from loopx.errors import BadInput

DETAILS = ("scheduler",)


def should_run_document(decision: Decision, include_detail: Collection[str] = ()) -> dict[str, Any]:
    if unknown := [name for name in include_detail if name not in DETAILS]:
        raise BadInput.at("include_detail", f'"{unknown[0]}" is unknown. Use {", ".join(DETAILS)}')
    return _build_quota_should_run_payload(decision, "scheduler" in include_detail)
