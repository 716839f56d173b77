"""`loopx run` with land = "pr", as a person uses it: run, review, and run again."""

import json

import pytest

from tests.service.forge.support import goal_for
from tests.support.fleet import Fleet


@pytest.mark.timeout(400)
def test_each_run_hears_the_forge_and_tells_it_before_it_leaves(
    site, clone, prompts, redis_server, tmp_path
):
    (tmp_path / "goal.json").write_text(
        json.dumps(goal_for(clone.folder, prompts, quota={"turns": 1}))
    )
    forge = {"LOOPX_FORGE_URL": site.url, "LOOPX_FORGE_TOKEN": site.token, "LOOPX_FORGE_POLL": "1d"}

    with Fleet(tmp_path, redis_server, **forge) as fleet:
        opened = fleet.loopx("run", "goal.json")
        assert opened.returncode == 3, opened.stderr
        assert f"{site.url}/owner/project/pull/1" in opened.stdout

        site.comment(1, "writer", "/loopx More")
        assert fleet.loopx("run", "goal.json").returncode == 3
        assert "has stopped for its budget" in site.comments(1)[-1]

        site.merge(1)
        assert fleet.loopx("run", "goal.json").returncode == 0
