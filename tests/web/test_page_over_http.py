import re
import subprocess
import time

import pytest

from loopx.web import access
from loopx.web.pages.plot import spend_plot
from loopx.web.pages.wording import Meter, amount
from tests.web.goals import a_goal, gated, reporting


@pytest.fixture
def person(stranger, token):
    stranger.post("/sign-in", data={"token": token, "name": "Ada"})
    return stranger


def csrf_of(person):
    return re.search(r'name="csrf" value="(\w+)"', person.get("/").text)[1]


def test_a_stranger_sees_only_the_sign_in_form(stranger, client):
    client.submit(a_goal())
    for path in ("/", "/goals/docs", "/goals/docs/log", "/goals/docs/log.txt", "/goals/nope"):
        answer = stranger.get(path)
        assert (answer.status_code, 'name="token"' in answer.text) == (401, True)
    assert "default-src 'none'" in answer.headers["content-security-policy"]
    assert stranger.post("/goals/docs", data={"do": "pause"}).status_code == 401
    assert stranger.post("/sign-in", data={"token": "wröng"}).status_code == 401
    assert not stranger.cookies
    assert stranger.get("/static/base.css").status_code == 200


def test_the_cookie_is_not_the_token_and_does_not_open_the_api(stranger, token):
    answer = stranger.post("/sign-in", data={"token": token, "back": "//elsewhere.example"})
    cookie = answer.headers["set-cookie"]
    assert answer.headers["location"] == "/"
    assert "HttpOnly" in cookie
    assert "SameSite=lax" in cookie
    assert token not in cookie
    assert stranger.get("/").status_code == 200
    assert stranger.post("/api/goals", json=a_goal()).status_code == 401


def test_a_session_ends_with_sign_out_age_or_a_new_token(person, monkeypatch):
    [(name, cookie)] = person.cookies.items()
    person.post("/sign-out", data={"csrf": csrf_of(person)})
    assert person.get("/", headers={"Cookie": f"{name}={cookie}"}).status_code == 401

    cookie = access.Access("old").start_session("Ada")
    assert access.Access("old").session(cookie).name == "Ada"
    assert access.Access("new").session(cookie) is None
    monkeypatch.setattr(access, "SESSION_SECONDS", -1)
    assert access.Access("old").session(access.Access("old").start_session("Ada")) is None


def test_a_form_needs_its_sessions_csrf_value_and_no_script(person, client):
    client.submit(a_goal())
    for csrf in ("", "0" * 32):
        assert person.post("/goals/docs", data={"do": "pause", "csrf": csrf}).status_code == 403
    assert client.goal("docs")["status"] == "active"

    form = {"do": "pause", "csrf": csrf_of(person), "back": "/goals/docs?todos=open"}
    assert person.post("/goals/docs", data=form).headers["location"] == form["back"]
    assert client.history("docs")[-1]["by"] == "Ada"
    assert client.goal("docs")["status"] == "paused"


def test_every_kind_of_trouble_is_shown_with_its_way_out(person, worker, client):
    ask = reporting(status="ask", question="Which database?")
    goals = {
        "Which database?": a_goal("asks", ask),
        "To reject, say what is missing": a_goal("finished", accept="human"),
        "loopx pool set absent": a_goal("no-pool", quota={"pool": "absent"}),
        "LOOPX_CAPABILITIES=gpu": a_goal("no-gpu", todos=[{"text": "Train", "needs": ["gpu"]}]),
        "Lifts by itself": a_goal("hourly", todos=["A", "B"], quota={"turns": 1, "window": "1h"}),
        "Raise to $1.50": a_goal(
            "costly", reporting(usage={"usd": 0.75}), todos=["A", "B"], quota={"usd": 1}
        ),
    }
    for goal in goals.values():
        client.submit(goal)
    worker.drain()

    for words, goal in goals.items():
        for path in ("/", f"/goals/{goal['id']}"):
            assert words in " ".join(re.sub("</?span>", "", person.get(path).text).split()), path


def test_a_turns_diff_is_on_the_timeline(person, worker, client, tmp_path):
    identity = ["-c", "user.name=Ada", "-c", "user.email=ada@example.com"]
    project = tmp_path / "project"
    subprocess.run(["git", "init", "-q", project], check=True)
    subprocess.run(["git", *identity, "commit", "-qm.", "--allow-empty"], cwd=project, check=True)
    client.submit(a_goal(script="echo '<b>new</b>' | tee page.html", workspace=str(project)))
    worker.drain()

    assert '"added">+&lt;b&gt;new&lt;/b&gt;' in person.get("/goals/docs").text
    assert "· host\n<b>new</b>" in person.get("/goals/docs/log.txt").text


def test_long_lists_come_a_page_at_a_time(person, client):
    client.submit(a_goal(todos=[f"Step {number}." for number in range(2000)]))
    for _ in range(20):
        client.pause("docs")
        client.resume("docs")

    last = person.get("/goals/docs?page=999").text
    assert (last.count('id="todo/'), "Step 1999." in last) == (25, True)
    older = person.get("/goals/docs?before=17").text
    seen = [int(seq) for seq in re.findall(r'id="event/(\d+)"', last + older)]
    assert seen == list(range(41, 0, -1))


def test_an_unchanged_goal_is_not_drawn_again(person, client, monkeypatch):
    monkeypatch.setattr("loopx.web.pages.views.REDRAW_SECONDS", time.time() * 2)
    client.submit(gated())
    version = re.search(r'data-version="(\w+)"', person.get("/goals/docs").text)[1]
    person.headers["X-Shown-Version"] = version
    assert person.get("/goals/docs").status_code == 204
    client.send_message("docs", "Hello")
    assert "Hello" in person.get("/goals/docs").text


def test_a_wrong_address_gets_a_page_that_says_so(person):
    for path, status in {"/goals/nope": 404, "/?page=x": 422, "/?standing=x": 422}.items():
        answer = person.get(path)
        assert (answer.status_code, "Back to all goals" in answer.text) == (status, True)


@pytest.mark.parametrize(("window", "totals"), [("total", [4, 6, 10]), ("1h", [1, 3, 4])])
def test_the_plot_shows_what_counted_against_the_budget(window, totals):
    def turn(at, usd, action="run_now"):
        moment = f"2030-01-01T{at}:00+00:00"
        usage = {"usd": usd}
        return {"kind": "turn", "at": moment, "usage": usage, "charged": True, "action": action}

    turns = [turn("09:00", 1), turn("09:30", 2), turn("09:40", 9, "inbox_reply"), turn("11:00", 4)]
    plot = spend_plot(turns, Meter("usd", used=10, limit=10), window)
    assert [point.total for point in plot.points] == totals
    assert (plot.points[-1].y == plot.limit_y) == (window == "total")


def test_amounts_are_short_and_never_round_a_cost_to_nothing():
    assert [amount(n, "tokens") for n in (999, 1234, 999_999)] == ["999", "1.23k", "1M"]
    assert [amount(n, "usd") for n in (0, 0.004, 1234.5)] == ["$0.00", "$0.0040", "$1,234.50"]


def test_a_message_past_the_limit_on_replies_says_how_to_get_one(person, worker, client):
    client.submit({**gated(), "quota": {"replies": 0}})
    worker.drain()
    client.send_message("docs", "Hello?")

    for path in ("/", "/goals/docs"):
        assert "loopx quota set docs --replies N" in person.get(path).text
