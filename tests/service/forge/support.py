"""A person's clone of a project on a forge, and a worker that also answers the forge's alarms."""

import json
import subprocess

from msgspec.structs import replace

from loopx.service import triggers
from loopx.service.explain import explain
from loopx.service.forge import shared
from loopx.service.forge.visit import visit
from loopx.state import alarms
from tests.support.inline import InlineWorker
from tests.support.waiting import wait_for


class Clone:
    def __init__(self, site, folder):
        self.site, self.folder = site, folder
        folder.mkdir()
        self.git("init", "-q", "-b", "main")
        self.git("config", "user.name", "writer")
        self.git("config", "user.email", "writer@example.com")
        self.git("remote", "add", "origin", site.remote)

    def git(self, *words):
        return subprocess.check_output(["git", *words], cwd=self.folder, text=True).strip()

    def push(self, branch, files, start=None):
        """Commit files on top of the forge's branch `start`, and push them to `branch`."""
        if start:
            self.git("fetch", "-q", self.site.push_url, start)
            self.git("checkout", "-q", "--detach", "FETCH_HEAD")
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)
        self.git("add", "-A")
        self.git("commit", "-q", "-m", f"Edit {', '.join(files)}")
        self.git("push", "-q", self.site.push_url, f"HEAD:refs/heads/{branch}")
        commit = self.git("rev-parse", "HEAD")
        self.git("checkout", "-q", "main")
        wait_for(lambda: self.site.tip(branch) == commit)
        return commit

    def read(self, branch, name):
        self.git("fetch", "-q", self.site.push_url, branch)
        return self.git("show", f"FETCH_HEAD:{name}")


def on_site(settings, site, **changes):
    forge = {"forge": site.kind, "forge_url": site.url, "forge_token": site.token}
    return replace(settings, **(forge | {"forge_poll": 100} | changes))


class ForgeWorker(InlineWorker):
    def step(self):
        return super().step() or self.step_forge()

    def step_forge(self):
        """Answer one hint for a trigger or for a visit to the forge."""
        store, tasks = self.ledger.store, {"loopx.forge": visit, "loopx.trigger": triggers.fire}
        alarms.ring_due_monitors(store)
        for queue in alarms.queues(self.settings, "monitors"):
            while raw := store.redis.rpop(queue):
                hint = json.loads(raw)
                args, kwargs, _ = json.loads(hint["body"])
                if task := tasks.get(hint["headers"]["task"]):
                    return task(self.runtime, *args, **kwargs)
        return None

    def run_until(self, condition, timeout=45):
        """Polls never end, so the condition is tried after each step."""

        def steps():
            for _ in range(20):
                if (value := condition()) or not self.step():
                    return value
            return None

        return wait_for(steps, timeout)

    def goal(self, goal_id="fix"):
        return self.ledger.read(goal_id).goal

    def blocker(self, goal_id="fix"):
        return next(iter(explain(self.ledger, goal_id).blockers), None)

    def run_until_waiting(self, goal_id="fix", turns=1):
        """Until the goal has had its turns, and only people's review is left."""

        def is_waiting():
            goal, blocker = self.goal(goal_id), self.blocker(goal_id)
            return (
                goal
                and goal.state.spent.turns >= turns
                and blocker
                and "merge it" in blocker.reason
            )

        self.run_until(is_waiting)
        return self.goal(goal_id).state.pull_request

    def run_until_ended(self, goal_id="fix"):
        alarm, keys = alarms.forge_alarm(goal_id), self.ledger.keys
        redis = self.ledger.store.redis
        self.run_until(lambda: self.ledger.status(goal_id).has_ended)
        self.run_until(
            lambda: (
                not (redis.zscore(keys.due_monitors_v2, alarm) or redis.hexists(keys.hinted, alarm))
            )
        )
        return self.ledger.status(goal_id)

    def poll(self, times=3):
        """Let every goal and trigger poll that many times more."""
        for _ in range(times):
            until = shared.next_poll(self.ledger.store)
            wait_for(lambda until=until: self.ledger.store.now() > until)
            for _ in range(6):
                self.step()


HOST = """\
cat >> {prompts}
env >> {prompts}
if grep -qs '^<<<<<<<' app.txt; then echo both > app.txt; else echo work >> app.txt; fi
echo '{{"summary": "Thanks @owner, this fixes #1"}}' > "$LOOPX_RESULT"
"""


def goal_for(folder, prompts, **fields):
    """Its host adds a line to app.txt in each turn, and keeps what it was told in `prompts`."""
    return {
        "id": "fix",
        "objective": "Mend the app",
        "workspace": str(folder),
        "land": "pr",
        "host": {"command": HOST.format(prompts=prompts)},
        "accept": "grep -q -e work -e both app.txt && echo All good",
        "todos": ["Add a line"],
        **fields,
    }
