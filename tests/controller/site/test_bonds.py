"""A bonded host's probes and reports, through the compiled P4 and the controller."""

import pytest

from tests.controller.site.probes import MS, Site
from tests.ptf.site import DUAL_STACK
from tests.support.profiles import on_each_architecture
from treadle_controller.controller import Controller
from treadle_controller.state import State
from treadle_core.profiles import EMBEDDED, Feature
from treadle_core.wire.bonds import SilenceReport, probe_frame, read_answer, silence_report_frame

NICS = DUAL_STACK.hosts["db"]
SECOND = 1000 * MS


@pytest.fixture(params=on_each_architecture(Feature.SITE, Feature.IPV6))
def site(request):
    return Site(DUAL_STACK, request.param)


def probe(site, *nics):
    for nic in nics:
        site.network.send(nic.name, probe_frame(nic.mac, hears_you=True))
    site.clock.run_for(MS // 10)


def nics_used(site, destination="db"):
    """Return, for each NIC, whether it gets any of a few flows. None of them may be lost."""
    wires = [site.network.wire_from[nic.link.b] for nic in NICS]
    before = [wire.counters.packets for wire in wires]
    for sender in ("a", "b"):  # one on each leaf
        site.send("to the bond", sender, destination)
    assert site.stop() == {}
    return [wire.counters.packets > was for wire, was in zip(wires, before, strict=True)]


def test_a_leaf_leaves_a_link_30_ms_after_its_last_probe_and_both_are_kept_if_both_stop(site):
    site.control.stop()
    probe(site, *NICS)
    site.clock.run_for(29 * MS)
    probe(site, NICS[1])
    assert nics_used(site) == [True, True]
    assert nics_used(site) == [False, True]
    probe(site, *NICS)
    assert nics_used(site) == [True, True]
    site.clock.run_for(31 * MS)
    assert nics_used(site) == [True, True]


def test_a_prefix_behind_a_bond_leaves_a_silent_link_too(site):
    site.apply(lambda f: f["routes"].append({"prefix": "10.50.0.0/24", "via": ["db"]}))
    assert nics_used(site, "10.50.0.1") == [True, True]
    site.network.send("db", probe_frame(NICS[0].mac, hears_you=False))
    site.clock.run_for(MS // 10)
    assert nics_used(site, "10.50.0.1") == [False, True]


def test_a_leaf_says_that_it_has_no_uplink_with_no_controller(site):
    answers = []
    site.network.wire_from[NICS[0].link.b].tap(lambda seen: answers.append(read_answer(seen.data)))
    site.control.stop()
    for spine, up in [("spine1", False), ("spine2", False), ("spine1", True)]:
        site.network.set_carrier("leaf1", spine, up=up)
        site.clock.run_for(MS)
        probe(site, NICS[0])
    assert answers == [True, False, True]


def test_a_drained_leaf_tells_its_bonds_to_leave_it(site):
    answers = []
    site.network.wire_from[NICS[0].link.b].tap(lambda seen: answers.append(read_answer(seen.data)))
    for undo in (False, True):
        change = site.control.controller.change_to_drain("leaf1", undo=undo)
        site.control.change(lambda c, change=change: c.adopt(change, site.clock.now_ns))
        site.clock.run_for(MS)
        probe(site, NICS[0])
    assert answers == [False, True]


def report(controller, sender, link, lifetime_s=3, now_ns=0):
    nic = DUAL_STACK.attached[sender]
    frame = silence_report_frame(nic.mac, SilenceReport(link, lifetime_s))
    controller.on_packet(nic.switch, nic.port, frame, now_ns)
    return controller.state.down


@pytest.fixture
def controller():
    return Controller(State(DUAL_STACK, EMBEDDED))


@pytest.mark.parametrize(("lifetime_s", "lasts_s"), [(3, 3), (65535, 10)])
def test_a_link_that_its_host_reports_is_down_until_the_report_runs_out(
    controller, lifetime_s, lasts_s
):
    assert report(controller, "db.1", 0, lifetime_s) == {NICS[0].link}
    assert controller.health.links.reason(NICS[0].link) == "its host gets no answer"
    assert controller.deadline_ns == lasts_s * SECOND
    while controller.deadline_ns:
        controller.on_timer(controller.deadline_ns)
    assert not controller.state.down


@pytest.mark.parametrize(("sender", "lifetime_s", "down"), [("db.1", 0, []), ("db", 3, NICS[1:])])
def test_a_report_ends_when_it_is_taken_back_or_its_link_brings_one_about_the_other(
    controller, sender, lifetime_s, down
):
    report(controller, "db.1", 0)
    report(controller, sender, 0 if sender == "db.1" else 1, lifetime_s)
    controller.on_timer(SECOND)
    assert controller.state.down == {nic.link for nic in down}


@pytest.mark.parametrize(("sender", "link"), [("a", 0), ("edge1", 0), ("db", 0), ("db", 2)])
def test_a_host_can_report_only_another_link_of_its_own_bond(controller, sender, link):
    assert not report(controller, sender, link)
