"""A leaf answers a bonded host's probes, and leaves its link when they stop."""

import pytest
from scapy.layers.l2 import Ether

from tests.ptf.site import SITE, locator, mac, uplinks
from tests.ptf.test_standbys import from_c
from tests.support.waiting import eventually
from treadle_controller.state import State
from treadle_core.wire.base import DropReason
from treadle_core.wire.bonds import (
    SilenceReport,
    probe_frame,
    read_answer,
    read_silence_report,
    silence_report_frame,
)
from treadle_core.wire.liveness import EventKind

DB = SITE.attached["db"]


@pytest.fixture
def leaf(make_switch):
    return make_switch(SITE, "leaf1")


def probe(leaf, hears_you=True):
    """Return whether the answer says that the leaf has an uplink."""
    leaf.send("db", probe_frame(DB.mac, hears_you=hears_you))
    _, answer = leaf.receive("db")
    assert Ether(answer).dst == mac("db")
    has_uplink = read_answer(answer)
    assert has_uplink is not None
    return has_uplink


def is_delivered(leaf):
    """A packet for the bond goes either to this leaf's NIC, or to the other one."""
    leaf.send("spine1", from_c())
    port, sent = leaf.receive()
    assert Ether(sent).dst == (locator("db.1") if port in uplinks(leaf) else mac("db"))
    return port == leaf.port("db")


def test_a_link_is_used_before_any_probe_left_when_they_stop_and_used_when_they_return(leaf):
    assert is_delivered(leaf)
    for _ in range(2):
        probe(leaf)
        eventually(lambda: not is_delivered(leaf))
        eventually(lambda: probe(leaf) and is_delivered(leaf))


def test_a_link_is_left_while_its_probes_say_that_no_answers_arrive(leaf):
    eventually(lambda: probe(leaf, hears_you=False) and not is_delivered(leaf))
    for _ in range(10):
        assert probe(leaf, hears_you=False)
        assert not is_delivered(leaf)


def test_an_answer_says_whether_any_uplink_is_both_alive_and_routed_over(leaf):
    leaf.cut("spine1")
    assert probe(leaf)
    leaf.cut("spine2")
    eventually(lambda: not probe(leaf))
    leaf.mend("spine1")
    eventually(lambda: probe(leaf))
    held_down = frozenset(SITE.links_between("leaf1", "spine1"))
    leaf.install(State(SITE, leaf.profile, down=held_down))
    assert not probe(leaf)


def test_a_silent_link_is_kept_if_the_other_leaf_is_known_to_be_lost(leaf):
    eventually(lambda: probe(leaf, hears_you=False) and not is_delivered(leaf))
    lost = frozenset(port.link for port in SITE.switches["leaf2"].fabric_ports)
    leaf.install(State(SITE, leaf.profile, down=lost))
    assert is_delivered(leaf)


def test_only_a_bonds_probes_are_taken_and_only_for_their_own_port(leaf):
    def naming(kind, port):
        frame = bytearray(probe_frame(DB.mac, hears_you=False))
        frame[14], frame[17] = kind, leaf.port(port)
        return frame

    leaf.expect_drop("a", naming(EventKind.PROBE, "db"), DropReason.FORGED)
    for spine in ("spine1", "spine2"):
        leaf.expect_drop("db", naming(EventKind.PORT_DOWN, spine), DropReason.FORGED)
    assert is_delivered(leaf)
    leaf.send("db", naming(EventKind.PROBE, "a"))
    assert read_answer(leaf.receive("db")[1])
    eventually(lambda: not is_delivered(leaf))


def test_a_hosts_report_of_a_silent_link_reaches_the_controller(leaf):
    leaf.send("db", silence_report_frame(DB.mac, report := SilenceReport(255, 3)))
    port, frame = leaf.packet_in()
    assert (port, read_silence_report(frame)) == (leaf.port("db"), report)
