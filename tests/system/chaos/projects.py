"""The repositories of a run, what people commit to them, and what they show afterwards."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

from tests.system.chaos.evidence import Delivery, History
from tests.system.faults.stage import git

PROGRAMS = Path(__file__).with_name("programs")


class Project:
    """`url` is where people push, and `git_folder` is that repository on this machine."""

    def __init__(self, url, git_folder, clone):
        self._url, self._git_folder, self._clone = url, git_folder, clone
        self._by_people, self._pushed = set(), []
        clone.mkdir()
        git(clone, "init", "--initial-branch=main")
        self._commit("main", {".gitignore": "*.log\n", "readme": "A project\n"})

    def meddle(self, rng, goal_id, branch, *, may_clash=True):
        """Push a commit that passes the check by itself, and may not beside the goal's next."""
        with suppress(subprocess.CalledProcessError):  # No branch yet, or LoopX moved it first.
            git(self._clone, "fetch", self._url, branch)
            git(self._clone, "checkout", "--force", "--detach", "FETCH_HEAD")
            name = f"{goal_id}.{rng.choice(('note', 'theirs', 'right')[: 2 + may_clash])}"
            if not (name.endswith("right") and (self._clone / f"{goal_id}.left").exists()):
                self._commit(branch, {name: f"{rng.random()}\n"})

    def tip(self, branch):
        return git(self._clone, "ls-remote", self._url, f"refs/heads/{branch}").split()[0]

    def _commit(self, branch, files):
        for name, text in files.items():
            (self._clone / name).write_text(text)
        git(self._clone, "add", "--all")
        git(self._clone, "commit", "--no-gpg-sign", "--message=A person's edit")
        self._by_people.add(commit := git(self._clone, "rev-parse", "HEAD"))
        git(self._clone, "push", self._url, f"HEAD:refs/heads/{branch}")
        self._pushed.append((branch, commit))

    def history(self):
        """Check every commit that a branch has ever pointed to, as git's own log has them."""
        git(self._clone, "fetch", self._url, "+refs/heads/*:refs/remotes/origin/*")
        alternates = self._clone / ".git/objects/info/alternates"
        alternates.write_text(f"{self._git_folder}/objects\n")
        history, logs, passes = History(), self._git_folder / "logs/refs/heads", {}
        for log in (path for path in logs.rglob("*") if path.is_file()):
            branch = str(log.relative_to(logs))
            for before, tip, *_ in map(str.split, log.read_text().splitlines()):
                if tip not in self._by_people:
                    if tip not in passes:
                        git(self._clone, "checkout", "--force", "--detach", tip)
                        passes[tip] = _passes(self._clone, "check.sh")
                    history.tips.append((branch, tip, passes[tip]))
                if branch == "main" and int(before, 16) and not self._has(tip, before):
                    history.lost.append((branch, before))
        history.lost += [(b, c) for b, c in self._pushed if not self._has(f"origin/{b}", c)]
        names = git(self._clone, "ls-tree", "--name-only", "origin/main").split()
        history.landed = {name.partition(".")[0] for name in names if name.endswith(".done")}
        return history

    def delivery(self, goal_id, todos, folder):
        """Read the goal's branch in a fresh clone."""
        try:
            git(folder.parent, "clone", "--branch", f"loopx/{goal_id}", self._url, folder)
        except subprocess.CalledProcessError:
            return Delivery({})
        return Delivery.of(folder, _passes(folder, "accept.sh", todos, LOOPX_GOAL_ID=goal_id))

    def _has(self, tip, commit):
        with suppress(subprocess.CalledProcessError):
            return git(self._clone, "merge-base", tip, commit) == commit
        return False


class Checkout(Project):
    """A user's own repository, with a stash, a tag, and edits that are not committed."""

    def __init__(self, folder, is_on_base):
        self.folder, self.is_on_base = folder, is_on_base
        folder.mkdir()
        git(folder, "init", "--initial-branch=unborn")
        super().__init__(folder, folder / ".git", folder.with_name(f"{folder.name}-clone"))
        git(folder, "switch", *(["main"] if is_on_base else ["--create", "desk", "main"]))
        git(folder, "tag", "v1")
        (folder / "readme").write_text("Stashed\n")
        git(folder, "stash")
        (folder / "readme").write_text("Not committed\n")
        (folder / "staged").touch()
        git(folder, "add", "staged")
        self._belongings = self._list_belongings()

    def history(self):
        history = super().history()
        history.changes = sorted(self._belongings ^ self._list_belongings())
        return history

    def _list_belongings(self):
        """All but the base and LoopX's own refs, one line each."""
        refs = git(self.folder, "for-each-ref", "--format=%(refname) %(objectname)").split("\n")
        others = ("refs/heads/main ", "refs/heads/loopx/", "refs/loopx/")
        readings = ("config --local --list", "stash list", "status --short --ignored --branch")
        said = "\n".join(git(self.folder, *reading.split()) for reading in readings)
        inside = (*self._git_folder.glob("hooks/*"), *self._git_folder.glob("worktrees/*"))
        return {
            *(ref for ref in refs if not ref.startswith(others)),
            *said.split("\n"),
            *map(str, (*inside, *self._git_folder.glob("*.lock"))),
            (self.folder / "readme").read_text(),
        }


def _passes(folder, program, *arguments, **env):
    command = ["sh", PROGRAMS / program, *map(str, arguments)]
    return subprocess.run(command, cwd=folder, env=os.environ | env).returncode == 0
