import re

import pytest
from playwright.sync_api import expect

from tests.web.browser import sign_in
from tests.web.goals import a_goal, gated, reporting

pytestmark = pytest.mark.browser


@pytest.fixture(autouse=True)
def _quicker_updates(page):
    page.add_init_script("""
        const later = setTimeout;
        window.setTimeout = (action, ms) => later(action, ms === 2000 ? 400 : ms);
    """)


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
    card(page, "docs").get_by_role("link").focus()
    for key in ("Tab", "Tab", *"Go", "Tab", "Enter"):
        page.keyboard.press(key)

    expect(page.get_by_text("Nothing is waiting for a person")).to_be_visible()
    assert last_answer(client, "docs") == ("approved", "Ada", "Go")
    page.get_by_role("button", name="Sign out").click()
    page.goto(site)
    expect(page.get_by_label("Token")).to_be_visible()


def test_an_update_keeps_typing_focus_scroll_and_open_details(page, site, token, worker, client):
    for goal_id in ("early", "late"):
        client.submit(gated(goal_id))
        worker.drain()
    page.set_viewport_size({"width": 1100, "height": 400})
    sign_in(page, site, token)
    late, note = card(page, "late"), card(page, "late").get_by_label("Note")
    late.get_by_text("Evidence").click()
    note.press_sequentially("half a ought")
    for _ in "ought":
        page.keyboard.press("ArrowLeft")
    page.evaluate("scrollTo(0, 260)")
    place = note.bounding_box()["y"]

    client.approve("early", "ship")
    client.submit(a_goal("newcomer"))
    expect(page.get_by_role("link", name="newcomer")).to_be_attached()
    expect(card(page, "early")).to_have_count(0)

    assert note.bounding_box()["y"] == pytest.approx(place, abs=2)
    page.keyboard.type("th")
    expect(note).to_have_value("half a thought")
    expect(late.get_by_text("Write the docs")).to_be_visible()

    client.approve("late", "ship")
    expect(page).to_have_title("LoopX")
    late.get_by_role("button", name="Approve").click()
    expect(page.get_by_text("ship was already approved")).to_be_visible()
    expect(note).to_have_value("half a thought")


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

    page.once("dialog", lambda dialog: dialog.accept())
    gate.get_by_role("button", name="Reject").click()
    expect(gate).to_have_count(0)
    assert last_answer(client, "docs") == ("rejected", "Ada", "")

    expect(card(page, "thrifty")).to_contain_text("loopx quota set thrifty --turns 2")
    page.get_by_role("button", name="Raise to 2 turns").click()
    expect(card(page, "thrifty")).to_have_count(0)
    worker.drain()
    assert client.goal("thrifty")["status"] == "complete"


def test_a_double_click_does_not_approve_the_next_gate_too(page, site, token, worker, client):
    for goal_id in ("early", "late"):
        client.submit(gated(goal_id))
        worker.drain()
    sign_in(page, site, token)
    card(page, "early").get_by_role("button", name="Approve").click()
    expect(card(page, "early")).to_have_count(0)
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)

    client.submit(a_goal("newcomer"))
    expect(page.get_by_role("link", name="newcomer")).to_be_attached()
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
    page.get_by_text("Check output").click()
    expect(page.locator("#timeline pre")).to_contain_text(markup)
    for _ in ("the goal's page", "the fleet's page"):
        expect(page.get_by_role("heading", name=markup)).to_be_visible()
        expect(page.locator("main img")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        page.goto(site)

    page.context.set_offline(True)
    expect(page.get_by_text("Not updating")).to_be_visible()
