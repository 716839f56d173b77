import re

from tests.support.fleet import REPOSITORY


def test_every_test_that_the_guarantees_page_names_exists():
    named = set(re.findall(r"`(test_\w+)`", (REPOSITORY / "docs/guarantees.md").read_text()))
    sources = (path.read_text() for path in (REPOSITORY / "tests").rglob("test_*.py"))
    defined = {name for source in sources for name in re.findall(r"(?m)^def (test_\w+)", source)}
    assert named
    assert named - defined == set()
