"""How LoopX treats a forge's API: its limits, its caches, and the token."""

import time

import pytest
from msgspec.structs import replace

from loopx.integrations.forge import repository_of
from loopx.integrations.forge.api import ForgeError
from loopx.integrations.forge.github import SITE, api_root
from loopx.model.units import HOUR, MINUTE, SECOND
from loopx.service.forge.site import connect
from loopx.state.store import Store
from tests.service.forge.support import on_site
from tests.support.github import Raw, Server


@pytest.fixture
def store(site, settings):
    return Store(on_site(settings, site, forge_poll=HOUR))


SECONDARY = b'{"message": "You have exceeded a secondary rate limit"}'


@pytest.mark.parametrize(
    ("status", "headers", "body", "wait"),
    [
        (429, {"retry-after": 120}, b"", 120 * SECOND),
        (403, {"retry-after": 45}, SECONDARY, 45 * SECOND),
        (503, {"retry-after": 30}, b"", 30 * SECOND),
        (403, {}, SECONDARY, MINUTE),
        (403, {"x-ratelimit-remaining": 0}, b"", 900 * SECOND),
        (200, {"x-ratelimit-remaining": 0}, b"[]", 900 * SECOND),
    ],
)
def test_a_rate_limit_pauses_every_worker_for_as_long_as_it_says(
    site, store, status, headers, body, wait
):
    began_at = store.now()
    reset = {"x-ratelimit-reset": int(time.time()) + 900}
    site.fault = lambda *_: Raw(status, reset | headers, body)

    errors = []
    for _ in range(3):
        try:
            connect(Store(store.settings), site.repository).comments(1)
        except ForgeError as error:
            errors.append(error)

    assert (len(site.requests), len(errors)) == (1, 2 if status == 200 else 3)
    assert errors[-1].passing
    assert began_at + wait - SECOND <= errors[-1].retry_at <= store.now() + wait + SECOND


def test_a_secondary_limit_that_lasts_doubles_the_pause(site, store):
    site.fault = lambda *_: Raw(403, {}, SECONDARY)
    forge, now, waits = connect(store, site.repository), store.now(), []
    forge.api._memory.now = lambda: now
    for _ in range(3):
        with pytest.raises(ForgeError) as raised:
            forge.comments(1)
        waits.append(raised.value.retry_at - now)
        now = raised.value.retry_at

    assert waits == [MINUTE, 2 * MINUTE, 4 * MINUTE]


def test_a_missing_permission_is_no_rate_limit(site, store):
    site.fault = lambda *_: Raw(403, {}, b'{"message": "Resource not accessible"}')

    with pytest.raises(ForgeError, match=r"not accessible\. Let the token") as raised:
        connect(store, site.repository).comments(1)
    assert not raised.value.passing


def test_workers_share_etags_and_the_answers_of_one_poll(site, store):
    number = site.open_issue("writer", "Title")
    site.comment(number, "writer", "Hello")

    for _ in range(2):
        forge = connect(Store(store.settings), site.repository)
        assert [comment.text for comment in forge.comments(number)] == ["Hello"]
        assert forge.open_pulls() == []

    assert [(path.rpartition("/")[2], status) for _, path, status in site.requests] == [
        ("comments", 200),
        ("pulls", 200),
        ("comments", 304),
    ]


def test_the_token_follows_no_redirect_and_no_link_to_another_site(site, store):
    heard = []
    elsewhere = Server(lambda *request: (heard.append(request[2]), Raw(200, {}, b"[]"))[1])
    link = {"link": f'<{elsewhere.url}/api/v3/comments?page=2>; rel="next"'}
    replies = [Raw(307, {"location": elsewhere.url}), Raw(200, link, b"[]"), Raw(200, {}, b"[]")]
    site.fault = lambda *_: replies.pop(0)
    forge = connect(store, site.repository)
    try:
        assert forge.comments(1) == forge.comments(1) == replies == []
    finally:
        elsewhere.close()

    assert [headers["authorization"] for headers in heard] == [None]


def test_an_error_that_echoes_the_token_does_not_keep_it(site, store):
    site.fault = lambda *_: Raw(400, {}, f'{{"message": "Odd header {site.token}"}}'.encode())

    with pytest.raises(ForgeError, match="Odd header") as raised:
        connect(store, site.repository).comments(1)
    assert site.token not in str(raised.value)


def test_a_stranger_s_fork_is_not_the_goal_s_branch(site, store):
    site.heads["loopx/a"] = "a" * 40
    site.add_pull("loopx/a", repo=2)

    assert connect(store, site.repository).pulls_from("loopx/a") == []


@pytest.mark.parametrize(
    ("changes", "named"),
    [({"forge_token": None}, "TOKEN"), ({"forge": "gitea", "forge_url": None}, "URL")],
)
def test_a_missing_setting_is_named(store, changes, named):
    with pytest.raises(ForgeError, match=f"LOOPX_FORGE_{named} is not set"):
        connect(Store(replace(store.settings, **changes)), "owner/project")


@pytest.mark.parametrize(
    "remote",
    [
        "https://git.example.com/team/my.app.git",
        "https://name:secret@git.example.com:8443/sub/team/my.app/",
        "git@git.example.com:team/my.app.git",
        "ssh://git@ssh.git.example.com:443/team/my.app",
        "work-alias:team/my.app",
        "/srv/git/team/my.app.git",
    ],
)
def test_a_remote_names_its_repository(remote):
    assert repository_of(remote, "https://git.example.com") == "team/my.app"


@pytest.mark.parametrize(
    "remote",
    [
        "https://name:secret@other.example.com/team/app",
        "git@other.example.com:team/app",
        "https://git.example.com/app",
        "https://git.example.com/team/..",
    ],
)
def test_a_remote_that_is_not_a_repository_on_the_site_is_refused(remote):
    with pytest.raises(ForgeError) as raised:
        repository_of(remote, "https://git.example.com")
    assert "secret" not in str(raised.value)


def test_a_local_forge_is_not_taken_for_github_when_its_settings_are_missing():
    with pytest.raises(ForgeError, match="Set LOOPX_FORGE and LOOPX_FORGE_URL"):
        repository_of("http://localhost:3000/team/app.git", SITE)


def test_each_kind_of_github_has_its_api_where_its_docs_say():
    assert api_root("https://github.com") == "https://api.github.com"
    assert api_root("https://team.ghe.com") == "https://api.team.ghe.com"
    assert api_root("https://git.example.com") == "https://git.example.com/api/v3"
