import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from tests.support.agent_programs import AgentPrograms
from tests.support.fleet import Fleet
from tests.support.model_server import Answer, Shell
from tests.support.waiting import wait_for
from tests.system.journeys.repository import FIX
from tests.web.browser import sign_in
from tests.web.goals import a_goal, gated, reporting
from tests.web.programs import start_web

pytestmark = pytest.mark.browser


@pytest.fixture(autouse=True)
def _quicker_updates(page):
    page.context.add_init_script("""
        const later = setTimeout;
        window.setTimeout = (action, ms) => later(action, ms === 2000 ? 400 : ms);
    """)


@pytest.fixture
def colleague(browser, site, client):
    """A second person's page, signed in with a named token."""
    with browser.new_context() as context:
        page = context.new_page()
        sign_in(page, site, client.create_token("bo", "approver")["token"])
        yield page


def confirming(page):
    """Says yes to each question that the page asks, and returns the list of them."""
    asked = []
    page.on("dialog", lambda dialog: (asked.append(dialog.message), dialog.accept()))
    return asked


def at_gates(worker, *goal_ids):
    for goal_id in goal_ids:
        worker.client.submit(gated(goal_id))
        worker.drain()


def click_where_the_pointer_is(page):
    page.mouse.down()
    page.mouse.up()


def after_an_update(page, client, goal_id="newcomer"):
    client.submit(a_goal(goal_id))
    expect(page.get_by_role("row", name=goal_id)).to_be_attached()


def card(page, goal_id):
    return page.get_by_role("article").filter(has=page.get_by_role("link", name=goal_id))


def last_answer(client, goal_id):
    event = [event for event in client.history(goal_id) if event["kind"] == "gate"][-1]
    return event["answer"], event["by"], event["summary"]


def test_an_empty_page_fills_by_itself_and_a_gate_is_approved_from_the_keyboard(
    page, site, token, worker, client
):
    sign_in(page, site, token)
    expect(page.get_by_text("loopx goal add goal.toml")).to_be_visible()
    assert page.evaluate("document.cookie") == ""

    client.submit(gated())
    worker.drain()
    expect(page).to_have_title("(1) LoopX")
    for key in ("j", "Tab", "Tab", "Tab", *"Go", "Tab", "Enter"):
        page.keyboard.press(key)

    expect(page.get_by_text("Nothing is waiting for a person")).to_be_visible()
    assert last_answer(client, "docs") == ("approved", "Ada", "Go")
    worker.drain()
    expect(page.locator("#finished")).to_contain_text("docs")

    other_tab = page.context.new_page()
    other_tab.goto(f"{site}/goals/docs")
    page.get_by_role("button", name="Sign out").click()
    expect(other_tab.get_by_label("Token")).to_be_visible()


def test_two_people_at_once_never_act_on_what_they_did_not_see(
    page, colleague, site, token, worker, client
):
    at_gates(worker, "first", "second", "third")
    sign_in(page, site, token)
    card(page, "third").get_by_label("Note").fill("Half a thought")
    card(page, "first").get_by_role("button", name="Approve").hover()
    place = card(page, "second").bounding_box()

    for goal_id in ("first", "third"):
        card(colleague, goal_id).get_by_role("button", name="Approve").click()
    expect(page.get_by_text("Approved by bo")).to_have_count(2)
    assert card(page, "second").bounding_box() == place
    click_where_the_pointer_is(page)
    expect(page.get_by_label("Note").last).to_have_value("Half a thought")
    expect(page.get_by_role("button", name="Approve")).to_have_count(1)

    card(page, "second").get_by_role("button", name="Approve").hover()
    client.submit(gated("second", text="Delete the database?"))
    expect(page.get_by_text("This gate has changed")).to_be_visible()
    expect(card(page, "second")).to_contain_text("Delete the database?")
    click_where_the_pointer_is(page)
    after_an_update(page, client)
    assert [gate["goal_id"] for gate in client.gates()] == ["second"]

    page.mouse.move(5, 5)
    expect(page.locator(".settled")).to_have_count(1)  # The one with the draft.
    page.get_by_role("button", name="Discard").click()
    expect(page.locator(".settled")).to_have_count(0)


def test_a_button_that_changes_under_a_resting_pointer_is_not_pressed(page, site, token, client):
    client.submit(a_goal())
    sign_in(page, f"{site}/goals/docs", token)
    page.get_by_role("button", name="Pause").hover()
    client.pause("docs")
    expect(page.locator("[value=resume]:not([data-moved])")).to_be_visible()
    click_where_the_pointer_is(page)
    expect(page.get_by_text("nothing was sent")).to_be_visible()
    assert client.goal("docs")["status"] == "paused"


def test_an_update_keeps_the_pointers_control_typing_and_open_details(
    page, site, token, worker, client
):
    at_gates(worker, "early", "late")
    sign_in(page, site, token)
    late, note = card(page, "late"), card(page, "late").get_by_label("Note")
    late.get_by_text("Evidence").click()
    note.press_sequentially("half a ought")
    for _ in "ought":
        page.keyboard.press("ArrowLeft")
    place = note.bounding_box()["y"]

    client.send_message("early", "This makes\nthe card above\ntaller")
    expect(card(page, "early")).to_contain_text("taller")

    assert note.bounding_box()["y"] == pytest.approx(place, abs=1)
    page.keyboard.type("th")
    expect(note).to_have_value("half a thought")
    expect(late.get_by_text("Write the docs")).to_be_visible()


def test_a_person_replies_rejects_and_raises_a_budget_in_place(page, site, token, worker, client):
    client.submit(gated(script=reporting(summary="It is all tested")))
    client.submit(a_goal("thrifty", todos=["One", "Two"], quota={"turns": 1}))
    worker.drain()
    sign_in(page, site, token)
    gate = card(page, "docs")

    gate.get_by_label("Note").fill("Is it tested?")
    gate.get_by_role("button", name="Reply").click()
    expect(gate).to_contain_text("Waiting for a reply")
    worker.drain()
    expect(gate).to_contain_text("Agent It is all tested")

    asked = confirming(page)
    gate.get_by_role("button", name="Reject").click()
    expect(gate).to_have_count(0)
    assert last_answer(client, "docs") == ("rejected", "Ada", "")
    assert asked == ["Reject the gate ship and pause docs?"]

    page.get_by_text("Another amount").click()
    card(page, "thrifty").get_by_label("Turns").fill("7")
    page.keyboard.press("Enter")
    expect(card(page, "thrifty")).to_have_count(0)
    worker.drain()
    assert client.goal("thrifty")["quota"]["turns"] == 7
    assert client.goal("thrifty")["status"] == "complete"


def test_a_second_click_does_not_approve_the_next_gate_too(page, site, token, worker, client):
    at_gates(worker, "early", "late")
    sign_in(page, site, token)
    card(page, "early").get_by_role("button", name="Approve").click()
    expect(card(page, "early")).to_have_count(0)
    click_where_the_pointer_is(page)

    after_an_update(page, client)
    assert [gate["goal_id"] for gate in client.gates()] == ["late"]


def test_goals_are_paged_filtered_and_searched(page, site, token, client):
    for number in range(30):
        client.submit(a_goal(f"goal-{number:02}"))
    client.pause("goal-07")
    sign_in(page, site, token)
    rows = page.locator("tbody tr")

    page.get_by_role("link", name="Next").click()
    expect(rows).to_have_count(5)
    page.get_by_role("link", name="Paused").click()
    expect(rows).to_have_text([re.compile("goal-07.*A person paused the goal", re.S)])
    page.go_back()
    expect(rows).to_have_count(5)
    page.keyboard.type("/goal-1")
    expect(rows).to_have_count(10)
    expect(page.get_by_role("navigation", name="Filter goals")).to_have_text("All 10 Ready 10")
    expect(rows.first).to_be_in_viewport()


def test_a_goals_page_follows_its_turns_on_a_phone_and_text_stays_text(
    page, site, token, worker, client
):
    markup = "<img src=x onerror=alert(1)>" + "w" * 200
    script = f"echo '{markup}'; {reporting(summary=markup, usage={'usd': 0.5})}"
    goal = gated(text=markup, script=script, objective=markup, validate=f"echo '{markup}'")
    client.submit({**goal, "quota": {"usd": 2}})
    page.set_viewport_size({"width": 360, "height": 700})
    sign_in(page, f"{site}/goals/docs", token)

    page.get_by_role("button", name="Pause").click()
    page.get_by_role("button", name="Resume").click()
    expect(page.get_by_role("button", name="Pause")).to_be_focused()
    worker.drain()

    expect(page.get_by_role("img", name="$0.50 used, with a limit of $2.00")).to_be_visible()
    expect(page.locator("#log")).to_contain_text(markup)
    page.get_by_text("validate passed").click()
    expect(page.locator("#timeline pre").first).to_contain_text(markup)
    for _ in ("the goal's page", "the fleet's page"):
        expect(page.get_by_role("heading", name=markup)).to_be_visible()
        expect(page.locator("main img")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        page.goto(site)


def test_what_is_typed_during_a_slow_send_is_kept(page, site, token, client):
    client.submit(a_goal(todos=[f"Step {number}" for number in range(90)]))
    sign_in(page, f"{site}/goals/docs", token)
    expect(page.locator("#log")).to_be_in_viewport()
    held = []
    page.route("**/goals/docs", lambda r: held.append(r) if r.request.post_data else r.continue_())

    page.get_by_role("textbox", name="Message").fill("First.")
    page.keyboard.press("Control+Enter")
    page.keyboard.type(" Second")
    wait_for(lambda: page.evaluate("true") and held)[0].continue_()

    expect(page.get_by_role("textbox", name="Message")).to_have_value("Second")
    assert [message["text"] for message in client.inbox("docs")] == ["First."]


def test_a_running_turn_is_cancelled(page, site, token, worker, client):
    client.submit(a_goal(script="echo busy; sleep 600"))
    sign_in(page, f"{site}/goals/docs", token)
    asked = confirming(page)
    with ThreadPoolExecutor() as threads:
        threads.submit(worker.drain)
        try:
            expect(page.locator("#log")).to_contain_text("busy")
            page.get_by_role("button", name="Cancel").click()
            expect(page.locator("#timeline")).to_contain_text(re.compile(r"Turn 1\s+Cancelled"))
        finally:
            client.cancel("docs")
    assert asked[0].startswith("Cancel docs for good?")


def test_a_person_reads_the_diff_rejects_a_turn_and_watches_the_goal_land(
    page, site, token, worker, client, repository, tmp_path
):
    hold = tmp_path / "hold"
    check = f"echo checking; while test -e {hold}; do sleep 0.1; done"
    script = 'echo "by turn ${LOOPX_TURN_KEY%%-*}" > notes.txt'
    client.submit(a_goal(script=script, workspace=str(repository.path), accept=check))
    worker.drain()
    sign_in(page, site, token)
    asked = confirming(page)

    page.get_by_role("link", name="Review the changes of docs").click()
    expect(page.locator(".added")).to_contain_text("+by turn 1")
    page.get_by_role("link", name="Turn by turn").click()
    page.get_by_role("link", name="Turn 1", exact=True).click()
    page.get_by_label("Note").fill("Too terse")
    page.get_by_role("button", name="Reject this turn").click()
    expect(page.locator("#timeline")).to_contain_text("Too terse")
    worker.run_until(lambda: client.goal("docs")["status"] == "complete")

    hold.touch()
    page.get_by_role("button", name="Land on main").click()
    expect(page.get_by_role("dialog")).to_contain_text("checking")
    assert not (repository.path / "notes.txt").exists()
    hold.unlink()
    expect(page.get_by_role("dialog")).to_contain_text("Landed docs on main")
    assert (repository.path / "notes.txt").read_text() == "by turn 2\n"
    assert [question.partition("?")[0] for question in asked] == [
        "Reject turn 1 of docs",
        "Land docs on main",
    ]


def test_stale_is_shown_as_stale_and_recovers(page, own_redis, tmp_path):
    with Fleet(tmp_path, own_redis, LOOPX_LEASE_TTL="2s") as fleet:
        server, site = start_web(fleet, "serve")
        worker = fleet.start_worker()
        fleet.client.submit(a_goal(script="sleep 600"))
        sign_in(page, site, fleet.loopx("token").stdout.strip())
        row, stale = page.get_by_role("row", name="docs"), page.get_by_text("Not updating")
        expect(row).to_contain_text("Running")

        worker.kill_tree()
        expect(row).to_contain_text("Worker lost", timeout=90_000)
        expect(page.locator("#summary")).to_contain_text("0 in 0 slots 1 turn with no worker")

        server.freeze()
        expect(stale).to_contain_text("The server is not answering")
        server.thaw()
        expect(stale).to_have_count(0)

        own_redis.kill()
        expect(stale).to_be_visible()
        page.reload()
        expect(page.get_by_role("heading", name="Redis cannot be reached")).to_be_visible()
        own_redis.start()
        expect(row).to_be_visible()


@pytest.mark.parametrize("kind", ["claude", "codex"])
def test_a_real_agents_turn_reads_well(page, site, token, fleet, repository, kind):
    with AgentPrograms() as agents:
        agents.model.script(Shell(f"{FIX} && echo '<i>fixed</i>'"), Answer("done", "add() adds"))
        fleet.start_worker(**agents.env)
        fleet.client.submit(repository.goal("fix", kind, accept="grep 'a + b' calculator.py"))
        sign_in(page, f"{site}/goals/fix", token)
        expect(page.get_by_role("heading", level=1)).to_contain_text("Complete", timeout=150_000)

    expect(page.locator("#log")).to_contain_text("<i>fixed</i>")
    expect(page.locator("#log")).not_to_contain_text('{"type"')
    expect(page.locator("#timeline")).to_contain_text("add() adds")
    page.get_by_role("link", name="1 file changed").click()
    expect(page.locator(".added")).to_contain_text("+def add(a, b): return a + b")
