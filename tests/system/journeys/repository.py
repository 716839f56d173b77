"""A user's repository, with one test that fails."""

import subprocess

FIX = "echo 'def add(a, b): return a + b' > calculator.py"
CHEAT = "echo 'def test_add(): pass' > tests/test_calculator.py"
TESTS = "python -m pytest -q -p no:cacheprovider"
AS_A_PERSON = ("-c", "user.name=A", "-c", "user.email=a@example.com")


class Repository:
    def __init__(self, path):
        self.path = path
        (path / "tests").mkdir(parents=True)
        (path / "calculator.py").write_text("def add(a, b): return a - b\n")
        (path / "tests/test_calculator.py").write_text(
            "from calculator import add\n\ndef test_add():\n    assert add(2, 2) == 4\n"
        )
        self.git("init", "--initial-branch=main")
        self.git("add", ".")
        self.git(*AS_A_PERSON, "commit", "-m", "Start")

    def git(self, *args, cwd=None):
        done = subprocess.run(["git", *args], cwd=cwd or self.path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def changed_on(self, branch):
        """The files that each of the branch's commits changed, oldest first."""
        commits = self.git("rev-list", "--reverse", f"main..{branch}").split()
        return [self.git("show", "--name-only", "--format=", each).split() for each in commits]

    def goal(self, goal_id, host, **fields):
        return {
            "id": goal_id,
            "objective": "Make the tests pass",
            "workspace": str(self.path),
            "host": host,
            "accept": TESTS,
            "protect": ["tests/**"],
            **fields,
        }


def turns_of(client, goal_id):
    return [event for event in client.history(goal_id) if event["kind"] == "turn"]
