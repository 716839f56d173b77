"""A goal's branch: where it stands, its patch, and what its report says of its turns."""

import shutil

import pytest

from loopx.errors import NotFound, Refused
from loopx.service import branches
from tests.support.inline import InlineWorker
from tests.system.journeys.repository import AS_A_PERSON, FIX, Repository, turns_of
from tests.web.goals import a_goal, reporting


@pytest.fixture
def worker(settings):
    with InlineWorker(settings) as worker:
        yield worker


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path / "project")


def by_todo(repository, scripts, goal_id="g", **fields):
    """A goal whose host runs each todo's own script."""
    cases = " ".join(f"{todo}) {script};;" for todo, script in scripts.items())
    host = {"command": f'case "$LOOPX_TODO_ID" in {cases} esac'}
    todos = [{"id": todo, "text": todo} for todo in scripts]
    return repository.goal(goal_id, host, **{"todos": todos, "accept": "true", **fields})


def test_every_view_says_how_far_the_branch_is_from_its_base(worker, repository):
    client = worker.client
    client.submit(by_todo(repository, {"fix": FIX, "nothing": "true"}))
    assert client.goal("g")["branch"] is None
    worker.drain()
    (repository.path / "calculator.py").write_text("def add(a, b): return b + a\n")
    repository.git(*AS_A_PERSON, "commit", "-am", "Fix it another way")

    expected = {"name": "loopx/g", "base": "main", "ahead": 1, "behind": 1}
    expected |= {"conflicts": ["calculator.py"], "commit": repository.git("rev-parse", "loopx/g")}
    report = client.report("g")
    listings = (client.goals(), client.status(), client.report_since("1h"))
    for view in (client.goal("g"), report, *(each["goals"][0] for each in listings)):
        assert view["branch"] == expected
    keys = [turn["turn_key"] for turn in turns_of(client, "g")]
    assert (report["unchecked_turns"], report["unchanged_turns"]) == (keys, keys[1:])
    with pytest.raises(Refused, match="since it was shown"):
        client.land("g", if_version=repository.git("rev-parse", "main"))

    shutil.rmtree(repository.path)
    assert client.goal("g")["branch"]["name"] == "loopx/g"
    assert client.goal("g")["branch"]["ahead"] is None
    with pytest.raises(Refused, match="not on this machine"):
        client.diff("g")


def test_a_listing_asks_git_about_a_bounded_number_of_goals(worker, repository, monkeypatch):
    monkeypatch.setattr(branches, "ASKED_IN_A_LISTING", 2)
    for number in range(3):
        worker.client.submit(by_todo(repository, {"fix": FIX}, f"g{number}"))
    worker.drain()
    found = [row["branch"] for row in worker.client.goals()["goals"]]
    assert [branch["ahead"] for branch in found] == [1, 1, None]
    assert {branch["name"] for branch in found} == {"loopx/g0", "loopx/g1", "loopx/g2"}


def test_a_patch_is_whole_and_split_by_file_whatever_the_names(worker, repository):
    odd = "printf 'diff --git a/x b/x\\r\\n\\033[2J\\n' > 'a b/ b é\".txt'"
    scripts = {
        "add": f"mkdir 'a b'; {odd}; seq 20000 > long.txt; printf '\\0' > binary",
        "move": "mv calculator.py 'my sums.py'; rm binary",
        "refused": "echo wrong > bad.txt",
    }
    client = worker.client
    client.submit(by_todo(repository, scripts, validate="test ! -e bad.txt", quota={"turns": 3}))
    worker.drain()

    def paths(turn=None):
        found = client.diff("g", turn)
        assert "".join(file["patch"] for file in found["files"]) == found["patch"]
        return [file["path"] for file in found["files"]]

    first, second, third = (turn["turn_key"] for turn in turns_of(client, "g"))
    assert paths(int(first.partition("-")[0])) == ['a b/ b é".txt', "binary", "long.txt"]
    assert (paths(second), paths(third)) == (["binary", "my sums.py"], ["bad.txt"])
    assert paths() == ['a b/ b é".txt', "long.txt", "my sums.py"]
    assert all(text in client.diff("g")["patch"] for text in ("b/x\r\n+\033[2J\n", "\n+20000\n"))
    assert client.diff("g", path="long.txt")["patch"].count("\n+") == 20001
    with pytest.raises(NotFound, match="loopx history g"):
        client.diff("g", 99)
    client.submit(a_goal())
    with pytest.raises(Refused, match="has no branch"):
        client.diff("docs")


def test_a_report_counts_reviews_and_leaves_out_work_that_was_rejected(worker, repository):
    review = {"host": {"command": reporting(verdict="approve", summary="Fine")}}
    scripts = {"fix": FIX, "note": "echo note > note.txt"}
    client = worker.client
    client.submit(by_todo(repository, scripts, validate="true", review=review))
    worker.run_until(lambda: client.goal("g")["status"] == "complete")
    done = client.report_since("1h")["goals"][0]["recent"]["done"]
    assert [turn["commit"] for turn in done] == repository.git("rev-list", "main..loopx/g").split()[
        ::-1
    ]

    assert client.reject_turn("g", done[1]["turn_key"], "No notes")["reverted"]

    report = client.report("g")
    assert report["reviews"] == {"approved": 2, "rejected": 0}
    assert (report["rejected_turns"], report["unchecked_turns"]) == ([done[1]["turn_key"]], [])
    assert client.report_since("1h")["goals"][0]["recent"]["done"] == done[:1]
