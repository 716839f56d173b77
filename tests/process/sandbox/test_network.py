import pytest

from loopx.process.sandbox.network import Network, is_public, parse_address


def refusal(entries, target, **options):
    address = parse_address(target)
    network = Network({"network": tuple(entries.split())}, **options)
    return network.refusal(address, public=is_public(address.host))


@pytest.mark.parametrize(
    ("entries", "target", "is_allowed"),
    [
        ("", "example.com:443", False),
        ("example.com", "EXAMPLE.com.:8443", True),
        ("example.com", "api.example.com:443", False),
        ("example.com:443", "example.com:22", False),
        ("*.example.com", "a.b.example.com:443", True),
        ("*.example.com", "example.com:443", False),
        ("*.example.com", "badexample.com:443", False),
        ("*.example.com:443", "a.example.com:80", False),
        ("*", "example.com:443", True),
        ("10.0.0.5:8080", "10.0.0.5:8080", True),
        ("[fd00::1]", "[fd00::1]:80", True),
    ],
)
def test_an_entry_allows_what_it_names(entries, target, is_allowed):
    assert (refusal(entries, target) is None) == is_allowed


@pytest.mark.parametrize(
    "host",
    [
        *("127.0.0.1", "0.0.0.0", "10.1.2.3", "172.16.0.1", "192.168.1.1", "100.64.0.1"),
        *("169.254.0.7", "224.0.0.1", "[::1]", "[::]", "[fe80::1]", "[fd00::1]", "[fec0::1]"),
        *("[::ffff:127.0.0.1]", "[64:ff9b::a00:1]", "[2002:a00:1::]"),
        *("localhost", "a.localhost", "redis", "db.internal", "2130706433"),
    ],
)
def test_a_wildcard_opens_nothing_local(host):
    assert f'network = ["*", "{host}:80"]' in refusal("*", f"{host}:80")


def test_a_bare_host_does_not_open_redis():
    assert refusal("localhost", "localhost:6379", guarded_ports=(6379,))
    assert not refusal("localhost", "localhost:8000", guarded_ports=(6379,))


@pytest.mark.parametrize("text", ["", "a b", 'a"]', "a:0", "a:99999", "me@a", "a/b", "\x1b[2J"])
def test_only_a_plain_address_can_reach_a_refusals_text(text):
    assert parse_address(text) is None
