import pytest

from loopx.web.pages.patches import pages_of
from loopx.web.pages.plot import spend_plot
from loopx.web.pages.wording import Meter, amount, quantity


def a_turn(at, usd, action="run_now"):
    return {
        "kind": "turn",
        "turn_key": "1-0",
        "result_kind": "validated_progress",
        "at": f"2030-01-01T{at}:00+00:00",
        "usage": {"usd": usd},
        "charged": True,
        "action": action,
    }


@pytest.mark.parametrize(("window", "totals"), [("total", [4, 6, 10]), ("2h", [6, 10])])
def test_the_plot_ends_at_the_gauge_even_if_earlier_turns_are_out_of_reach(window, totals):
    turns = [a_turn("08:00", 1), a_turn("09:30", 2), a_turn("09:40", 9, "inbox_reply")]
    turns.append(a_turn("11:00", 4))
    plot = spend_plot(turns, Meter("usd", used=10, limit=10), window, turns[-1]["at"])
    assert [dot.title for dot in plot.dots] == [f"Turn 1: Progress, ${n}.00 so far" for n in totals]
    assert plot.line[-1] == (100, plot.limit.y)


def test_amounts_are_short_and_never_round_a_cost_to_nothing():
    assert [amount(n, "tokens") for n in (999, 1234, 999_999)] == ["999", "1.23k", "1M"]
    dollars = [amount(n, "usd") for n in (0, 0.00001, 0.004, 1234.5)]
    assert dollars == ["$0.00", "<$0.0001", "$0.0040", "$1,234.50"]
    assert [quantity(1, "turns"), quantity(2, "turn_usd")] == ["1 turn", "$2.00 a turn"]


def test_a_line_that_looks_like_a_header_is_still_shown_with_its_number():
    header = "diff --git a/q b/q\nold mode 100644\nnew mode 100755\n--- a/q\n+++ b/q\n"
    hunk = "@@ -7,2 +7,2 @@\n same\n--- comment\n\\ No newline at end of file\n+++ counter\n"
    [[part]] = pages_of([{"path": "q", "patch": header + hunk}])
    assert [line[1:] for line in part.lines if line.kind != "hunk"] == [
        (7, 7, " same"),
        (8, None, "--- comment"),
        (None, 8, "+++ counter"),
    ]
    assert "new mode 100755" in [line.text for line in part.lines]
