"""Turns that run side by side in the test's own process, each ending when the test says so."""

from concurrent.futures import ThreadPoolExecutor

from tests.support.waiting import wait_for


def events(worker, kind, goal="g"):
    return [event for event in worker.client.history(goal) if event["kind"] == kind]


def statuses(worker):
    return {todo["id"]: todo["status"] for todo in worker.client.goal("g")["todos"]}


def is_complete(worker, goal="g"):
    return worker.client.goal(goal)["status"] == "complete"


def commit_on(project, branch, script, message="By a person"):
    """A shell command with which a person commits to a branch, in a worktree of their own."""
    git = "git -c user.name=P -c user.email=p@example.com"
    return (
        f"(cd '{project.repo}'; d=$(mktemp -d '{project.root}/by.XXXX'); "
        f'git worktree add -q -f "$d" {branch}; cd "$d"; {script}; git add -A; '
        f"{git} commit -qm '{message}'; cd '{project.repo}'; git worktree remove \"$d\")"
    )


def commit_on_main(project, script):
    project.sh(f"{script}; git add -A; git commit -qm 'On main'")


class Crew:
    def __init__(self, project, worker):
        self.project, self.worker, self.root = project, worker, project.root
        self._pool, self._running = ThreadPoolExecutor(16), {}

    def submit(self, todos, work="touch $LOOPX_TODO_ID", **fields):
        host = (
            f"cat >{self.root}/prompt.$LOOPX_TODO_ID; echo $LOOPX_TODO_ID >>{self.root}/starts; "
            f"until [ -e {self.root}/go.$LOOPX_TODO_ID -o -e {self.root}/go ]; do sleep 0.02; "
            f"done; {work}"
        )
        listed = [{"id": todo, "text": todo} if isinstance(todo, str) else todo for todo in todos]
        goal = self.project.goal("", todos=listed, parallel=8) | {
            "host": {"command": host},
            **fields,
        }
        self.worker.client.submit(goal)
        return goal

    @property
    def starts(self):
        path = self.root / "starts"
        return path.read_text().split() if path.exists() else []

    def start_all(self):
        """Answer hints until one starts no host. Returns the todos that were started."""
        before = len(self.starts)
        while True:
            count, step = len(self.starts), self._pool.submit(self.worker.step)
            wait_for(lambda: step.done() or len(self.starts) > count)  # noqa: B023
            if len(self.starts) > count:
                self._running[self.starts[-1]] = step
            elif step.result() is None:
                return self.starts[before:]

    def finish(self, *todos):
        for todo in todos:
            (self.root / f"go.{todo}").touch()
            self._running.pop(todo).result()

    def finish_goal(self):
        (self.root / "go").touch()
        self.finish(*self._running)
        self.worker.run_until(lambda: is_complete(self.worker))

    def prompt(self, todo):
        return (self.root / f"prompt.{todo}").read_text()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        (self.root / "go").touch()
        self._pool.shutdown()
