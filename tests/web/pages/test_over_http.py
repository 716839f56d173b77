"""The pages as a browser with no script gets them."""

import html
import re
import time

import pytest

from loopx.cli.entrypoint import main
from tests.support.waiting import wait_for
from tests.system.journeys.repository import AS_A_PERSON, turns_of
from tests.web.goals import a_goal, gated, reporting


@pytest.fixture
def person(stranger, token):
    stranger.post("/sign-in", data={"token": token, "name": "Ada"})
    return stranger


def csrf_of(person):
    return re.search(r'name="csrf" value="(\w+)"', person.get("/").text)[1]


def words(person, path):
    """What the page says, on one line."""
    answer = person.get(path)
    assert answer.status_code == 200, answer.text
    return " ".join(html.unescape(re.sub("<[^>]*>", "", answer.text)).split())


def form_of(person, path, label):
    """The address and the fields of the form whose button says this, as the button sends them."""
    for address, form in re.findall(r'action="(.*?)"(.*?)</form>', person.get(path).text, re.S):
        if button := re.search(rf"<button([^>]*)>{re.escape(label)}</button>", form):
            pairs = re.findall(r'type="hidden" name="(.*?)" value="(.*?)"', form)
            pairs += re.findall(r'name="(do)" value="(.*?)"', button[1])
            return address, {name: html.unescape(value) for name, value in pairs}
    raise AssertionError(f"no button {label!r} in: {words(person, path)}")


def send(person, form, **typed):
    address, fields = form
    return person.post(address, data=fields | typed)


def test_a_stranger_sees_only_the_sign_in_form(stranger, client):
    client.submit(a_goal())
    parts = ("", "/log", "/log.txt", "/changes", "/turns/1", "/outcome")
    for path in ("/", "/new", "/goals/nope", *(f"/goals/docs{part}" for part in parts)):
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


def test_a_form_needs_its_sessions_csrf_value_and_no_script(person, client):
    client.submit(a_goal())
    for csrf in ("", "0" * 32):
        assert person.post("/goals/docs", data={"do": "pause", "csrf": csrf}).status_code == 403
    assert client.goal("docs")["status"] == "active"

    form = {"do": "pause", "csrf": csrf_of(person), "back": "/goals/docs?todos=open"}
    assert person.post("/goals/docs", data=form).headers["location"] == form["back"]
    assert client.history("docs")[-1]["by"] == "Ada"
    assert client.goal("docs")["status"] == "paused"


@pytest.mark.parametrize(
    ("role", "controls"),
    [
        ("viewer", set()),
        ("approver", {"approve", "reject"}),
        (
            "operator",
            {"approve", "reject", "send_message", "pause", "cancel", "set_quota", "add_todo"},
        ),
    ],
)
def test_a_role_gets_only_its_own_controls(stranger, worker, client, role, controls):
    client.submit(gated())
    worker.drain()
    stranger.post("/sign-in", data={"token": client.create_token("bo", role)["token"]})

    page, csrf = stranger.get("/goals/docs").text, csrf_of(stranger)
    assert set(re.findall(r'name="do" value="(\w+)"', page)) == controls
    assert 'href="/new"' not in page
    assert stranger.get("/new").status_code == 403
    assert stranger.post("/new", data={"csrf": csrf, "text": "id = 1"}).status_code == 403
    paused = stranger.post("/goals/docs", data={"do": "pause", "csrf": csrf})
    assert paused.status_code == (303 if "pause" in controls else 403)


def test_whatever_needs_a_person_is_shown_with_its_way_out(person, worker, client):
    ask = reporting(status="ask", question="Which database?")
    goals = {
        "Which database?": a_goal("asks", ask),
        "Is this objective met?": a_goal("finished", accept="human"),
        "LOOPX_CAPABILITIES=gpu": a_goal("no-gpu", todos=[{"text": "Train", "needs": ["gpu"]}]),
    }
    hourly = a_goal("hourly", todos=["A", "B"], quota={"turns": 1, "window": "1h"})
    for goal in (*goals.values(), hourly):
        client.submit(goal)
    worker.drain()

    assert "Lifts by itself" in words(person, "/goals/hourly")
    assert "Lifts by itself" not in words(person, "/"), "it needs no person"

    for expected, goal in goals.items():
        for path in ("/", f"/goals/{goal['id']}"):
            assert expected in words(person, path), path
    assert "1 of 1 turn " in words(person, "/")
    empty = send(person, form_of(person, "/", "Answer"), note=" ")
    assert (empty.status_code, "asks: Write your answer first" in empty.text) == (422, True)
    empty = send(person, form_of(person, "/goals/asks", "Send"), text="")
    assert "asks: The text is empty" in empty.text
    client.pause("asks")
    assert "The goal is paused" in words(person, "/")


@pytest.mark.parametrize(
    ("quota", "label"),
    [
        ({"usd": 1}, "Raise to $1.50"),
        ({"usd": 1, "turn_usd": 2}, "Raise to $2.00"),
        ({"compute": 0}, "Raise to compute 1"),
        ({"pool": "team"}, "Set the pool to 2 turns"),
        ({"pool": "absent"}, "Create the pool with 100 turns"),
    ],
)
def test_a_remedy_is_a_control_that_lets_the_next_turn_run(person, worker, client, quota, label):
    client.set_pool("team", turns=1)
    client.submit(a_goal(script=reporting(usage={"usd": 0.75}), todos=["A", "B"], quota=quota))
    worker.drain()
    turns = len(worker.results("docs"))

    assert "Another amount" in words(person, "/goals/docs")
    assert send(person, form_of(person, "/goals/docs", label)).status_code == 303
    worker.drain()
    assert len(worker.results("docs")) > turns


def test_an_action_is_refused_if_what_it_showed_has_changed(person, worker, client):
    client.set_pool("team", turns=1)
    client.submit(gated())
    client.submit(a_goal("thrifty", todos=["A", "B"], quota={"turns": 1}))
    client.submit(a_goal("pooled", todos=["A", "B"], quota={"pool": "team"}))
    worker.drain()
    labels = ("Approve", "Reject", "Raise to 2 turns", "Set the pool to 2 turns")
    forms = [form_of(person, "/", label) for label in labels]

    client.submit(gated(text="Delete the database?"))
    client.set_quota("thrifty", turns=100)
    client.set_pool("team", turns=100)

    assert [send(person, form).status_code for form in forms] == [409] * 4
    assert len(client.gates()) == 1
    assert (client.goal("thrifty")["quota"]["turns"], client.pools()[0]["turns"]) == (100, 100)


def test_a_rejection_names_all_that_it_drops_and_dropped_is_not_done(person, worker, client):
    todos = [
        {"id": "write", "text": "Write it"},
        {"id": "deploy", "text": "Deploy it", "after": ["ship"]},
        {"id": "announce", "text": "Announce it", "after": ["deploy"]},
    ]
    client.submit(gated(todos=todos))
    worker.drain()
    assert "pause docs? This drops 2 todos: deploy, announce." in person.get("/").text

    send(person, form_of(person, "/", "Reject"), note="Not this week")
    assert "1 of 4 todos, 3 dropped" in words(person, "/")
    assert "A person paused" not in words(person, "/goals/docs")
    assert "rejected" in client.should_run("docs")["reason"]


def test_the_whole_diff_can_be_read_and_nothing_in_it_is_invisible(
    person, worker, client, repository
):
    odd = r"printf '<b>a\rb\033[8mc\342\200\256d\342\200\250e\n' > odd.txt"
    script = f"seq -f 'line %g of a long file' 4000 > long.txt; {odd}"
    client.submit(a_goal(script=script, workspace=str(repository.path)))
    worker.drain()

    [turn] = turns_of(client, "docs")
    for path in ("/goals/docs/changes", f"/goals/docs/turns/{turn['turn_key']}"):
        pages = "".join(person.get(f"{path}?page={number}").text for number in (1, 2))
        assert re.findall(r"\+line (\d+) of", pages) == [str(n) for n in range(1, 4001)]
        marked = re.sub("<mark>(.*?)</mark>", r"[\1]", pages)
        assert "<i>1</i><code>+&lt;b&gt;a[CR]b[ESC][8mc[U+202E]d[U+2028]e</code>" in marked
    assert person.get("/goals/docs/turns/9-0").status_code == 404


def test_the_timeline_tells_each_turns_checks_edits_and_honest_result(
    person, worker, client, repository
):
    script = "case $LOOPX_TURN_KEY in 1-*) echo x > wrong.txt;; esac"
    checks = {"validate": "seq 120; test ! -e wrong.txt", "accept": "echo accepted"}
    client.submit(a_goal(script=script, workspace=str(repository.path), **checks))
    client.submit(a_goal("lax", todos=["A", "B"]))
    worker.run_until(lambda: client.goal("docs")["status"] == "complete")

    refused, _ = turns_of(client, "docs")
    page = words(person, "/goals/docs")
    assert "Turn 1 Refused by checks" in page
    assert f"Edits set aside in {refused['set_aside']}" in page
    assert "validate passed seq 120; test ! -e wrong.txt 1 2 3" in page
    assert "accepted" in page
    assert "No file changed" in page
    assert "Turn 1 Done, unchecked" in words(person, "/goals/lax")
    assert "wrong.txt +1" in words(person, f"/goals/docs/turns/{refused['turn_key']}")
    log = person.get(f"/goals/docs/log.txt?turn={refused['turn_key']}").text
    assert ("\n120\n" in log, "accepted" in log) == (True, False)


def test_landing_is_tied_to_the_commit_that_was_read(person, worker, client, repository):
    script = 'echo "$LOOPX_TURN_KEY" >> notes.txt'
    client.submit(a_goal(script=script, workspace=str(repository.path)))
    worker.drain()
    repository.git(*AS_A_PERSON, "commit", "--allow-empty", "-m", "Meanwhile")
    base = repository.git("rev-parse", "main")
    assert "loopx/docs 1 ahead, 1 behind main" in words(person, "/goals/docs")
    read = form_of(person, "/goals/docs/changes", "Land on main")
    version = re.search(r'data-version="(\w+)"', person.get("/goals/docs/changes").text)[1]

    client.add_todo("docs", "More")
    worker.drain()

    poll = person.get("/goals/docs/changes", headers={"X-Shown-Version": version})
    assert poll.status_code == 205
    assert "Not landed" in send(person, read).text
    assert repository.git("rev-parse", "main") == base
    assert (
        "Landed docs on main" in send(person, form_of(person, "/goals/docs", "Land on main")).text
    )
    assert len((repository.path / "notes.txt").read_text().split()) == 2


def test_a_landing_that_conflicts_is_handed_back(person, worker, client, repository):
    client.submit(a_goal(script="echo theirs > calculator.py", workspace=str(repository.path)))
    worker.drain()
    (repository.path / "calculator.py").write_text("ours\n")
    repository.git(*AS_A_PERSON, "commit", "-am", "Meanwhile")
    assert "It conflicts in calculator.py" in words(person, "/goals/docs")

    failed = send(person, form_of(person, "/goals/docs", "Land on main"))
    assert "Not landed. It conflicts with main in calculator.py" in failed.text
    send(person, form_of(person, "/goals/docs", "Hand it back to the agent"))
    assert client.goal("docs")["status"] == "active"


def test_a_metric_has_its_curve_and_a_review_its_verdict(person, worker, client, repository):
    scores = 'set -- 7 9 5; shift $((${LOOPX_TURN_KEY%%-*} - 1)); echo "$1" > score'
    metric = {"command": "cat score || echo 10", "better": "lower", "target": 5}
    in_git = {"workspace": str(repository.path), "todos": []}
    client.submit(a_goal("scored", scores, metric=metric, **in_git))
    reviewer = {"kind": "command", "command": reporting(verdict="reject", summary="No test")}
    review = {"host": reviewer, "rounds": 1}
    client.submit(a_goal("read", "date > a", workspace=str(repository.path), review=review))
    worker.run_until(lambda: client.gates() and client.goal("scored")["status"] == "complete")

    page = words(person, "/goals/scored")
    assert "10 → 5, target 5" in page
    assert "Turn 1: 7, kept Turn 2: 9, not kept Turn 3: 5, kept" in page
    assert "Review refused" in words(person, "/goals/read")
    assert "No test" in words(
        person, f"/goals/read/turns/{turns_of(client, 'read')[0]['turn_key']}"
    )


def test_an_admin_adds_a_goal_and_gets_the_errors_of_goal_check(
    person, client, tmp_path, monkeypatch, capsys
):
    good = 'id = "docs"\nobjective = "Write"\naccept = "true"\nhost = "claude"\n'
    bad = f'{good}acept = "x"\n[quota]\nusd = "lots"\n'
    (tmp_path / "goal.toml").write_text(bad)
    monkeypatch.chdir(tmp_path)
    assert main(["goal", "check", "goal.toml"])
    add = form_of(person, "/new", "Add")

    refused = send(person, add, text=bad)
    shown = [html.unescape(line) for line in re.findall("<li>(.*?)</li>", refused.text)]
    printed = capsys.readouterr().err
    assert (refused.status_code, [line in printed for line in shown]) == (422, [True, True])
    assert bad in html.unescape(refused.text)
    assert "is valid" in send(person, add, text=good, do="check").text
    assert client.goals()["total"] == 0
    assert send(person, add, text=good).headers["location"] == "/goals/docs"

    edited = good.replace("Write", "Erase")
    assert "That id is in use" in send(person, add, text=edited).text
    assert client.goal("docs")["objective"] == "Write"
    send(person, add, text=edited, replaces="docs")
    assert client.goal("docs")["objective"] == "Erase"


def test_a_trigger_is_added_paused_run_and_removed(person, client):
    text = "{id: nightly, objective: Tidy, host: claude, todos: [A], trigger: {every: 6h}}"
    send(person, form_of(person, "/new", "Add"), text=text, format="yaml")
    assert "nightly every 6h" in words(person, "/")
    send(person, form_of(person, "/", "Run now"))
    assert client.goals(search="nightly-")["total"] == 1
    for label, left in (("Pause", ["paused"]), ("Resume", ["active"]), ("Remove", [])):
        send(person, form_of(person, "/", label))
        assert [trigger["status"] for trigger in client.triggers()] == left


def test_every_message_a_long_reply_and_a_burst_of_output_can_be_read(person, worker, client):
    client.submit(gated(script="seq -f 'This is line %g, of a burst of output' 2500"))
    worker.drain()
    for number in range(30):
        client.send_message("docs", f"Question {number}.")
    path = "/goals/docs"
    while earlier := re.search('href="([^"]*)">Show earlier', person.get(path).text):
        path = earlier[1]
    assert person.get(path).text.count('id="message/') == 30

    def lines():
        return "".join(c["text"] for c in person.get("/goals/docs/log").json()["chunks"]).count(
            "\n"
        )

    worker.run_until(lambda: lines() == 5000)
    client.send_message("docs", "Still there?")
    client.cancel("docs")
    assert "Cancelled before a reply Still there?" in words(person, "/goals/docs")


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
    monkeypatch.setattr("loopx.web.pages.goal.REDRAW_SECONDS", time.time() * 2)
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


def test_a_message_past_the_limit_on_replies_says_how_to_get_one(person, worker, client):
    client.submit({**gated(), "quota": {"replies": 0}})
    worker.drain()
    client.send_message("docs", "Hello?")

    for path in ("/", "/goals/docs"):
        assert "The limit on replies is reached. Raise it" in words(person, path)


def test_an_admin_makes_and_revokes_a_token_and_no_other_role_can(person, client, token):
    form = form_of(person, "/admin", "Create")
    assert send(person, form, name="bo", role="viewer", expires="soon").status_code == 422
    made = re.search(r"loopx_bo_\w+", send(person, form, name="bo", role="operator").text)[0]
    assert made not in person.get("/admin").text

    person.post("/sign-in", data={"token": made})
    assert person.get("/admin").status_code == 403
    theirs = {"csrf": csrf_of(person), "name": "me", "role": "admin"}
    assert send(person, form, **theirs).status_code == 403

    person.post("/sign-in", data={"token": token})
    send(person, form_of(person, "/admin", "Revoke"))
    assert client.tokens() == []


def test_pruning_applies_only_to_the_list_that_was_shown(person, client):
    def end(goal_id):
        client.submit(a_goal(goal_id))
        client.cancel(goal_id)
        wait_for(lambda: goal_id in client.prune(older_than="1ms", dry_run=True)["pruned"])

    def prune(**fields):
        page = send(person, form_of(person, "/admin", "Show what would go"), **fields).text
        return "".join(re.findall(r'name="shown" value="(\w+)"', page))

    end("first")
    shown = prune(older_than="1ms")
    end("second")
    shown = prune(older_than="1ms", shown=shown)
    assert client.goals()["total"] == 2

    prune(older_than="1ms", shown=shown)
    assert client.goals()["total"] == 0


def test_an_admin_tries_a_goals_checks_and_removes_an_ended_goal(person, client):
    text = 'id = "docs"\nobjective = "Write"\nhost.command = "true"\nvalidate = "echo $((6*7))"'
    tried = person.post("/new", data={"csrf": csrf_of(person), "do": "try_checks", "text": text})
    assert "\n42\n" in tried.text or ">42" in tried.text
    assert client.goals()["total"] == 0

    client.submit(a_goal())
    client.cancel("docs")
    send(person, form_of(person, "/goals/docs", "Remove"))
    assert client.goals()["total"] == 0
