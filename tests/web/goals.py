import json
import shlex


def a_goal(goal_id="docs", script="true", **fields):
    host = {"kind": "command", "command": script}
    todos = [{"id": "write", "text": "Write it"}]
    return {
        "id": goal_id,
        "objective": "Write the docs",
        "host": host,
        "accept": "true",
        "todos": todos,
        **fields,
    }


def reporting(**result):
    """A host's script that hands in this result."""
    return f'printf %s {shlex.quote(json.dumps(result))} > "$LOOPX_RESULT"'


def gated(goal_id="docs", text="Ship it?", **fields):
    return a_goal(goal_id, gates=[{"id": "ship", "text": text, "after": ["write"]}], **fields)
