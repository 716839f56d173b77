"""Fits an action's answer into a model's context. What is cut says so, and JSON stays valid."""

import json
from typing import Any

MOST_CHARS = 20_000
_REPEATED = {
    "goal": ("internal", "todo_summary", "source_hash", "gates", "monitors"),
    "diff": ("patch",),
}
"""The parts of an answer that are for programs, or that another part repeats."""
_TIGHTER = ((MOST_CHARS, 200), (4000, 50), (1000, 30), (300, 20), (200, 10), (100, 4), (60, 1))
"""How long a text and a list may be, on each try."""


def as_text(action: str, answer: Any) -> str:
    if isinstance(answer, str):
        return _shortened_text(answer, MOST_CHARS - 100)
    if isinstance(answer, dict):
        answer = {key: answer[key] for key in answer if key not in _REPEATED.get(action, ())}
    for chars, items in _TIGHTER:
        text = json.dumps(_shortened(answer, chars, items), ensure_ascii=False)
        if len(text) <= MOST_CHARS:
            break
    return text.encode(errors="backslashreplace").decode()


def _shortened(value: Any, chars: int, items: int) -> Any:
    if isinstance(value, dict):
        return {k: _shortened(v, chars, items) for k, v in value.items() if v is not None}
    if isinstance(value, list):
        more = len(value) - items
        rest = [f"[{more} more are left out. Ask for fewer at a time]"] if more > 0 else []
        return [*(_shortened(each, chars, items) for each in value[:items]), *rest]
    return _shortened_text(value, chars) if isinstance(value, str) else value


def _shortened_text(text: str, chars: int) -> str:
    """Keep both ends, since a log's or a check's last lines matter most."""
    if len(text) <= chars + 40:
        return text
    return f"{text[: chars // 2]}[{len(text) - chars} characters left out]{text[-(chars // 2) :]}"
