"""Which addresses an agent may connect to. Nothing here opens a connection."""

from ipaddress import ip_address

import pytest

from longhaul.runtime.network.rules import EgressRules, Target, scope_of
from longhaul_contracts.network import HostPattern, Network

PUBLIC, PRIVATE, LOOPBACK, METADATA = "93.184.216.34", "10.1.2.3", "127.0.0.1", "169.254.169.254"


def listed(*entries):
    return [HostPattern.parse(each) for each in entries]


def opens(rules, host, port=443):
    """The addresses at which that name may be reached."""
    addresses = (PUBLIC, PRIVATE, LOOPBACK, METADATA)
    return [e for e in addresses if not rules.objection(Target(host, port), ip_address(e))]


@pytest.mark.parametrize(
    ("scope", "addresses"),
    [
        ("public", "1.1.1.1 172.32.0.1 2606:4700::1 ::ffff:8.8.8.8 64:ff9b::808:808"),
        ("loopback", "127.0.0.1 127.9.9.9 0.0.0.0 ::1 :: ::ffff:127.0.0.1 2002:7f00:1::"),
        ("private", "10.0.0.1 172.31.0.1 192.168.1.1 100.64.0.1 fd12::1 64:ff9b::a00:1"),
        ("link-local", "169.254.169.254 fe80::1 fd00:ec2::254 100.100.100.200 ::ffff:169.254.0.1"),
        ("reserved", "224.0.0.1 255.255.255.255 ff02::1 ::10.0.0.1"),
    ],
)
def test_an_address_has_its_scope_however_it_is_written(scope, addresses):
    assert {scope_of(ip_address(each)) for each in addresses.split()} == {scope}


def test_the_workers_own_public_address_is_private():
    assert scope_of(ip_address(PUBLIC), own=[ip_address(PUBLIC)]) == "private"


def test_by_default_a_name_opens_only_public_addresses():
    assert opens(EgressRules(), "example.com") == [PUBLIC]
    assert opens(EgressRules(), "localhost") == [PUBLIC]


def test_a_host_that_the_session_names_may_be_private_but_never_link_local():
    named = [Target(host, 443) for host in ("git.corp", "localhost", METADATA)]
    assert opens(EgressRules(named=named), "git.corp") == [PUBLIC, PRIVATE]
    assert opens(EgressRules(named=named), "git.corp", 22) == [PUBLIC]
    assert LOOPBACK not in opens(EgressRules(named=named), "localhost")
    assert LOOPBACK in opens(EgressRules(named=named, is_operators=True), "localhost")
    assert METADATA not in opens(EgressRules(named=named, is_operators=True), METADATA)
    assert opens(EgressRules(listed("*"), named=named), "git.corp") == [PUBLIC]


def test_a_pools_list_replaces_the_default():
    rules = EgressRules(listed("Mirror.example", "*.corp:8443"), named=[Target("git.corp", 443)])
    assert opens(rules, "mirror.example") == opens(rules, "a.b.corp", 8443) == [PUBLIC, PRIVATE]
    for host in ("git.corp", "evilmirror.example", "a.mirror.example", "example.com"):
        assert opens(rules, host) == []
    assert opens(rules, "corp", 8443) == opens(rules, "xcorp", 8443) == []


def test_only_its_own_entry_opens_a_loopback_or_link_local_address():
    assert opens(EgressRules(listed("mirror", "127.0.0.1:443")), "mirror") == [
        PUBLIC,
        PRIVATE,
        LOOPBACK,
    ]
    assert METADATA in opens(EgressRules(listed(METADATA)), METADATA)


def test_a_session_narrows_and_never_widens():
    session = listed("a.com", "b.com", PRIVATE)
    rules = EgressRules(listed("a.com", "c.com"), session)
    assert [bool(opens(rules, each)) for each in ("a.com", "b.com", "c.com")] == [
        True,
        False,
        False,
    ]
    assert opens(EgressRules(session=session), "b.com") == [PUBLIC]
    assert PRIVATE not in opens(EgressRules(session=session), PRIVATE)


def test_no_list_takes_the_operators_model_away():
    assert LOOPBACK in opens(EgressRules([], [], models=[Target("model", 443)]), "model")


def test_a_refusal_names_the_entries_that_would_allow_it():
    why = EgressRules().objection(Target("db", 5432), ip_address(LOOPBACK))
    assert '"db:5432" and "127.0.0.1:5432" to the pool\'s `network.allow`' in why


@pytest.mark.parametrize(
    "entry", ["https://a.com", "a.com/x", "a*.com", "a.com:0", "", "a..b", "::1"]
)
def test_an_entry_that_is_no_host_is_refused(entry):
    with pytest.raises(ValueError, match="host"):
        HostPattern.parse(entry)


def test_a_credential_cannot_be_for_every_host():
    with pytest.raises(ValueError, match="every host"):
        Network(credentials={"api": ["*:443"]})
