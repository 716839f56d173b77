"""A goal's run files: for each poll one JSON file, one Markdown file and a line of the index.

The index line is written last, and a poll counts as recorded only once it is there.
"""

import fcntl
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from loopx.errors import BadInput
from loopx.model.text import digest, one_line, printable

_SUFFIX = "-quota-monitor-poll"
_INDEXED = ("source", "mode", "monitor_mode", "todo_id", "material_change", "result_hash")


class RunFiles:
    def __init__(self, runtime_root: str | os.PathLike[str], goal_id: str) -> None:
        if goal_id in ("", ".", "..") or re.search(r"[/\\\n]", goal_id) or _is_odd(goal_id):
            problem = 'cannot name a folder. Use letters, digits, ".", "-" and "_"'
            raise BadInput.at("goal_id", f'"{one_line(goal_id)}" {problem}')
        self.folder = Path(runtime_root).expanduser().absolute() / "goals" / goal_id / "runs"
        self.index = self.folder / "index.jsonl"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the folder against other threads and processes, leaving no file."""
        self.folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(self.folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)

    def find(self, turn_instance_id: str, since: str = "") -> dict[str, Any] | None:
        """The record with this id, unless it is older than `since` or has been deleted."""
        for entry in self._entries(json.dumps(turn_instance_id).encode()):
            if entry["turn_instance_id"] == turn_instance_id and entry["generated_at"] >= since:
                with suppress(FileNotFoundError, ValueError):
                    path = self.folder / Path(entry["json_path"]).name
                    return {**json.loads(path.read_bytes()), **self._paths(path.stem)}
        return None

    def write(self, event: Mapping[str, Any], markdown: str) -> dict[str, Any]:
        """Store an event, under the lock, and return it with its paths."""
        paths = self._paths(self._stem(event))
        record = {**event, **paths}
        self._replace(paths["markdown_path"], markdown.encode(errors="replace"))
        self._replace(paths["json_path"], f"{json.dumps(record, indent=2)}\n".encode())
        self._append(f"{json.dumps(index_entry(record))}\n".encode())
        return record

    def _stem(self, event: Mapping[str, Any]) -> str:
        moment = re.sub(r"[^0-9T]", "", event["generated_at"].partition("+")[0])
        if not (turn := event["turn_instance_id"]):
            return f"{moment}Z-{os.urandom(6).hex()}{_SUFFIX}"
        ending = f"-{digest(turn)}{_SUFFIX}"
        # A writer that died before the index has left files. They are finished, not doubled.
        for left in self.folder.glob(f"*{ending}.md"):
            if not any(self._entries(left.name.encode())):
                return left.stem
        return f"{moment}Z{ending}"

    def _paths(self, stem: str) -> dict[str, str]:
        return {
            "json_path": str(self.folder / f"{stem}.json"),
            "markdown_path": str(self.folder / f"{stem}.md"),
        }

    def _entries(self, containing: bytes) -> Iterator[dict[str, Any]]:
        with suppress(FileNotFoundError, NotADirectoryError), self.index.open("rb") as lines:
            for line in lines:
                if containing in line and line.endswith(b"\n"):
                    with suppress(ValueError):
                        yield json.loads(line)

    def _replace(self, path: str, content: bytes) -> None:
        draft = self.folder / ".draft"
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)

    def _append(self, line: bytes) -> None:
        with self.index.open("a+b") as file:
            size = file.tell()
            if size and os.pread(file.fileno(), 1, size - 1) != b"\n":  # Torn by a full disk.
                file.seek(0)
                file.truncate(file.read().rfind(b"\n") + 1)
            file.write(line)
            file.flush()
            os.fsync(file.fileno())


def index_entry(record: Mapping[str, Any]) -> dict[str, Any]:
    poll = record["monitor_event"]
    names = ("kind", "goal_id", "generated_at", "turn_instance_id", "json_path", "markdown_path")
    return {name: record.get(name) for name in names} | {name: poll[name] for name in _INDEXED}


def _is_odd(name: str) -> bool:
    return printable(name) != name or len(name.encode()) > 255
