import json
import subprocess


def goal(goal_id="docs", command="true", **fields):
    return {
        "id": goal_id,
        "objective": "Write the docs",
        "accept": "true",
        "host": {"kind": "command", "command": command},
        "todos": [{"id": "write", "text": "Write them"}],
        **fields,
    }


def goal_file(folder, goal_id="docs", command="true", **fields):
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{goal_id}.json"
    path.write_text(json.dumps(goal(goal_id, command, **fields)))
    return path


def git(folder, *words):
    author = ("-c", "user.name=Ada", "-c", "user.email=ada@example.com")
    return subprocess.check_output(["git", *author, *words], cwd=folder, text=True)


def commit_all(folder):
    git(folder, "init", "-q")
    git(folder, "add", ".")
    git(folder, "commit", "-qm", "Start", "--allow-empty")
