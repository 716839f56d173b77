import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopx.process import environment
from loopx.process.environment import (
    Redactor,
    allowed_environment,
    missing_program,
    redact,
    secret_values,
)
from tests.hosts.support import ENV


@pytest.fixture
def only(monkeypatch):
    def only(**variables):
        for name in list(os.environ):
            monkeypatch.delenv(name)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        secret_values.cache_clear()

    yield only
    secret_values.cache_clear()


def test_only_listed_and_named_variables_pass(only):
    only(PATH="/bin", LC_ALL="C", https_proxy="p", GH_TOKEN="a", AWS_SECRET="b")
    expected = {"PATH": "/bin", "LC_ALL": "C", "https_proxy": "p", "GH_TOKEN": "a"}
    assert allowed_environment(["GH_TOKEN", "UNSET"]) == expected


def test_the_fleets_own_variables_never_pass(only):
    fleet = {"LOOPX_REDIS_URL": "a", "CELERY_BROKER_URL": "b", "FLOWER_BASIC_AUTH": "c"}
    only(**fleet)
    assert allowed_environment(fleet) == {}


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("GH_TOKEN", "ghp_12345678", "ghp_12345678"),
        ("PGPASSWORD", "hunter2hunter2", "hunter2hunter2"),
        ("my_api_key", "sk-12345678\n", "sk-12345678"),
        ("LOOPX_REDIS_URL", "redis://db.test:6379", "redis://db.test:6379"),
        ("LOOPX_REDIS_URL", "redis://:p%40ssword1@db.test", "p@ssword1"),
        ("LOOPX_REDIS_URL", "unix:///r.sock?password=swordfish", "swordfish"),
        ("LOOPX_NOTIFY", "slack://one/two, json://three", "slack://one/two"),
        ("LOOPX_LARK_WEBHOOK", "https://lark.test/hook/1", "https://lark.test/hook/1"),
        ("https_proxy", "http://me:swordfish@proxy.test:3128", "swordfish"),
    ],
)
def test_secrets_are_redacted(only, name, value, secret):
    only(**{name: value})
    assert redact(f"<{secret}>") == "<[redacted]>"


def test_ordinary_and_short_values_are_no_secrets(only):
    only(HOME="/home/somebody", KEYBOARD="us-international", A_TOKEN="short", P="http://a.test:80")
    assert secret_values() == ()


def test_a_stream_holds_back_only_what_could_be_a_secret(only):
    only(A_TOKEN="secret-value")
    redactor = Redactor()
    assert redactor.feed(b"plain output") == b"plain output"
    assert redactor.feed(b"a secr") == b"a "
    assert redactor.feed(b"et-value, a sec") == b"[redacted], a "
    assert redactor.flush() == b"sec"


def test_however_a_stream_is_split_it_is_redacted_alike(only):
    only(A_TOKEN="abcabcab-a", B_TOKEN="abcabcab-a-longer")
    pieces = st.sampled_from(["abcabcab-a", "-longer", "abc", "a", " "])

    @settings(derandomize=True, deadline=None, database=None)
    @given(st.lists(pieces, max_size=6).map("".join), st.integers(1, 20))
    def holds(text, size):
        redactor, data = Redactor(), text.encode()
        fed = [redactor.feed(data[at : at + size]) for at in range(0, len(data), size)]
        assert b"".join([*fed, redactor.flush()]).decode() == redact(text)

    holds()


def test_a_flood_of_one_secret_is_neither_shown_nor_hoarded(only):
    only(A_TOKEN="xxxxxxxx")
    redactor = Redactor()
    shown = b"".join(redactor.feed(b"x" * 100) for _ in range(20))
    held = redactor.flush()
    assert b"x" * 8 not in shown + held
    assert shown.count(environment.REDACTED.encode()) > 240


@pytest.mark.parametrize(
    ("command", "missing"),
    [
        ("nope --flag 'a;b' > out 2>&1 && ls", "nope"),
        ('"/no such/tool" x', "/no such/tool"),
        ("./absent.sh", "./absent.sh"),
        ("./not-executable", "./not-executable"),
        (("export",), "export"),
        (("ls", "-l"), None),
        ("ls nope", None),
        ("cd sub && nope", None),
        ("nope || true", None),
        ("nope () { :; }", None),
        ("if nope; then :; fi", None),
        ("PATH=/elsewhere nope", None),
        ("$TOOL x", None),
        ("~/tool", None),
        ("# a comment", None),
        ("", None),
    ],
)
def test_a_program_is_called_missing_only_when_that_is_sure(tmp_path, command, missing):
    (tmp_path / "not-executable").touch()
    assert missing_program(command, ENV, tmp_path) == missing


def test_without_a_folder_relative_paths_are_not_judged():
    assert missing_program("./absent.sh", ENV, None) is None
    assert missing_program("nope", {"PATH": "/bin:node_modules/.bin"}, None) is None
    assert missing_program("nope", {"PATH": "/bin"}, None) == "nope"
