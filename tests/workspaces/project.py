import itertools
import json
import re
import subprocess

from loopx.model.spec import GoalSpec
from loopx.process.runner import LeasedRunner
from loopx.workspaces.factory import workspace_for
from loopx.workspaces.location import locate


def sh(folder, script, env=None):
    identity = 'git() { command git -c user.name=P -c user.email=p@example.com "$@"; }; '
    done = subprocess.run(
        ["sh", "-ec", identity + script], cwd=folder, env=env, capture_output=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.decode(errors="replace").strip()


def finish(workspace):
    workspace.review()
    return publish(workspace.branch, workspace.seal("Work"))


def publish(branch, sealed):
    assert branch.publish(sealed.commit, sealed.parent)
    branch.release(sealed.commit)
    return sealed


class Project:
    """A person's repository, and the turns of goals that work on it."""

    def __init__(self, root):
        self.root, self.repo = root, root / "my repo"
        self._turns = itertools.count(1)
        self.repo.mkdir()
        self.sh(
            "git init -qb main; mkdir tests src; echo 1 >src/app.py; echo t >tests/t.py;"
            "echo u >tests/u.py; echo '*.log' >.gitignore; git add .; git commit -qm First"
        )

    def sh(self, script):
        return sh(self.repo, script)

    def url(self):
        self.sh("git clone -q --bare . ../remote.git")
        return f"file://{self.root}/remote.git"

    def turn(self, goal="g", home="a", runner=None, slot=0, **fields):
        spec = GoalSpec(**{"workspace": str(self.repo), **fields})
        location = locate(goal, spec, self.root / home / goal, slot)
        return workspace_for(
            location, spec, f"{next(self._turns)}-ab", runner or LeasedRunner(600_000)
        )

    def opened(self, script="", held="", **fields):
        workspace = self.turn(**fields)
        workspace.open(held)
        sh(workspace.path, script)
        return workspace

    def set_up(self, **fields):
        """An open workspace in which `setup` has run, if it had to."""
        workspace = self.turn(**fields)
        if workspace.open("").needs_setup:
            sh(workspace.path, fields["setup"])
            workspace.finish_setup()
        return workspace

    def commit(self, script, on="main"):
        """The person commits to a branch, and ends on main."""
        self.sh(
            f"git switch -q {on}; {script}; git add -A; git commit -qm Theirs; git switch -q main"
        )
        return self.sh(f"git rev-parse {on}")

    def belongings(self):
        """Everything of the person's that LoopX must leave as it is."""
        refs = self.sh("git for-each-ref; git stash list --format=%H").splitlines()
        skipped = re.compile(r"\.git/(objects|(logs/)?refs/(heads/)?loopx)/")
        paths = (path for path in self.repo.rglob("*") if path.is_file())
        return (
            [ref for ref in refs if "loopx/" not in ref],
            {str(path): path.read_bytes() for path in paths if not skipped.search(str(path))},
        )

    def changed(self):
        return self.sh("git diff --name-only main loopx/g").splitlines()

    def goal(self, host, **fields):
        """The goal `g`, with one todo `t`. Its host leaves each prompt in `prompt`."""
        return {
            "id": "g",
            "objective": "Work",
            "workspace": str(self.repo),
            "host": {"command": f"cat >{self.root}/prompt; {host}"},
            "accept": "true",
            "todos": [{"id": "t", "text": "Do it"}],
            **fields,
        }

    def prompt(self):
        return (self.root / "prompt").read_text()

    def refuse_pushes(self):
        """Returns what lets the remote take them again."""
        hook = self.root / "remote.git/hooks/pre-receive"
        hook.parent.mkdir(exist_ok=True)
        hook.write_text(
            f"#!/bin/sh\ntest -e {self.root}/prompt || exit 0\necho Read-only today; exit 1\n"
        )
        hook.chmod(0o755)
        return hook.unlink

    def pushed(self):
        return self.sh("git -C ../remote.git diff --name-only main loopx/g").splitlines()


def says(**result):
    return f"echo '{json.dumps(result)}' >\"$LOOPX_RESULT\""


def answer_gate(worker, answer="approve"):
    (gate,) = worker.client.gates("g")
    getattr(worker.client, answer)("g", gate["id"])


def turns(worker):
    return [event for event in worker.client.history("g") if event["kind"] == "turn"]
