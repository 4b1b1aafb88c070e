"""The order in which `apply` replaces BGP sessions, on a virtual clock, with mock routers."""

import asyncio
from contextlib import asynccontextmanager
from copy import deepcopy
from unittest.mock import patch

import pytest
from scapy.layers.inet import IP, UDP

from tests.chaos.stories import apply, drain
from tests.chaos.test_next_hop_tracking import BOTH, Devices
from tests.chaos.test_next_hop_tracking import SITE as STATIC
from tests.chaos.world import run_story
from treadle_controller.changes.proposal import OutageError
from treadle_controller.fabric import FabricSpec
from treadle_controller.mechanisms.bgp import peer, speaker
from treadle_controller.mechanisms.bgp.policy import Path
from treadle_controller.mechanisms.vrfs.routes import routes_of
from treadle_controller.service.changes import PendingError
from treadle_core.wire.locators import EXIT_LOCATORS

pytest.importorskip("exabgp")

NEIGHBOURS = {
    f"edge{n}": {
        "asn": 64500 + n,
        "ip": f"192.0.2.{100 + n}",
        "multihop": {"router": f"127.0.1.{n}", "controller": "127.0.0.1"},
    }
    for n in (1, 2)
}
SITE = STATIC | {"routes": [], "bgp": {"asn": 65000, "neighbours": NEIGHBOURS}}


class Router:
    """It takes the place of its session's `Speaker`, and accepts only the AS that it `expects`."""

    def __init__(self):
        self.expects, self.prefixes = 65000, ["0.0.0.0/0"]
        self.announced, self.history, self._events = frozenset(), [], asyncio.Queue()

    def connect(self, session):
        self._events = asyncio.Queue()
        events = [speaker.Ended("another AS", is_graceful=False)]
        if session.local_asn == self.expects:
            update = speaker.Update(4, self.prefixes, Path(1, 0, 0, (session.peer_asn,)))
            events = [speaker.Established(), update, speaker.EndOfRib(4)]
        self._events.put_nowait(events)
        return self

    def expect(self, asn):
        self.expects = asn
        self._events.put_nowait([speaker.Ended("it was told to", is_graceful=False)])

    def announce(self, prefixes, *, is_disfavoured):
        self.announced = frozenset(each for each in prefixes if each.version == 4)
        told = ("disfavoured" if is_disfavoured else "all") if prefixes else "none"
        self.history += [told] * (self.history[-1:] != [told])

    def end_of_rib(self):
        pass

    async def next_events(self):
        return await self._events.get()


def story(test):
    async def from_the_start(world):
        routers = {name: Router() for name in BOTH}

        @asynccontextmanager
        async def running(session, _):
            yield routers[session.router].connect(session)

        with patch.object(peer.speaker, "running", running):
            exits = Devices(world).exits
            await world.start()
            await asyncio.sleep(5)
            assert exits() == BOTH
            await test(world, exits, routers["edge1"], routers["edge2"])

    return lambda: run_story(from_the_start, FabricSpec.model_validate(SITE))


def edited(asn=65000, without=(), **sections):
    site = deepcopy(SITE) | sections
    site["bgp"] = {"asn": asn, "neighbours": {n: NEIGHBOURS[n] for n in sorted(BOTH - {*without})}}
    return FabricSpec.model_validate(site)


def sessions(world):
    """Return each one's state: `down`, `old` or `up`."""
    found = world.service.live_tasks["bgp"].view(None, 0)
    return ["down" if each.problem else "old" if each.waiting else "up" for each in found]


@story
async def test_the_last_router_keeps_its_old_session_across_restarts_until_the_first_is_back(
    world, exits, edge1, edge2
):
    for _ in range(2):
        with pytest.raises(PendingError, match="edge2 keeps its old BGP session"):
            await apply(world, edited(asn=65001))
    assert edge1.history[:3] == ["all", "disfavoured", "none"]
    await world.crash()
    await world.start()
    await asyncio.sleep(200)
    assert (sessions(world), exits(), set(edge2.history)) == (["down", "old"], {"edge2"}, {"all"})
    edge1.expect(65001)
    await world.until(lambda: "none" in edge2.history, 15)
    assert exits() == {"edge1"}
    edge2.expect(65001)
    await world.until(lambda: sessions(world) == ["up", "up"] and exits() == BOTH, 15)


@story
async def test_a_router_that_changes_out_of_turn_gets_its_new_session_at_once(
    world, exits, edge1, edge2
):
    with pytest.raises(PendingError):
        await apply(world, edited(asn=65001))
    edge2.expect(65001)
    await world.until(lambda: sessions(world) == ["down", "up"] and exits() == {"edge2"}, 2)


@story
async def test_a_change_that_is_taken_back_leaves_the_session_as_it_was(world, exits, edge1, edge2):
    with pytest.raises(PendingError, match="traffic is leaving"):
        await apply(world, edited(asn=65001), timeout_s=1)
    assert exits() == {"edge2"}
    await apply(world, edited())
    await asyncio.sleep(5)
    assert (edge1.history, exits()) == (["all", "disfavoured", "all"], BOTH)


@story
async def test_a_router_is_emptied_before_its_link_goes(world, exits, edge1, edge2):
    links = [each for each in SITE["links"] if "edge1" not in each]
    spec = edited(without=["edge1"], links=links, routers={"edge2": SITE["routers"]["edge2"]})
    applying = world.spawn(apply(world, spec))
    await world.until(lambda: edge1.history[-1] == "none")
    assert "edge1" in world.service.controller.state.fabric.routers
    assert exits() == {"edge2"}
    await applying
    assert (sessions(world), exits()) == (["up"], {"edge2"})


@story
async def test_the_only_way_in_or_out_changes_only_with_an_outage_allowed(
    world, exits, edge1, edge2
):
    edge2.prefixes = ["198.51.100.0/24"]
    edge2.expect(65000)
    await world.until(lambda: exits("198.51.100.1") == {"edge2"})
    with pytest.raises(
        OutageError, match=r"edge1.* serving, and no other .* route to 0\.0\.0\.0/0"
    ):
        await apply(world, edited(without=["edge1"]))
    static = [{"prefix": "0.0.0.0/0", "via": "edge1"}]
    assert not (await apply(world, edited(without=BOTH, routes=static), dry_run=True)).cut_off
    await apply(world, edited(without=["edge1"]), allow_outage=True)
    alone = edited(asn=65001, without=["edge1"])
    assert (await apply(world, alone, dry_run=True)).cut_off == ["edge2"]
    with pytest.raises(OutageError, match="restart on the router too, and no other router is told"):
        await apply(world, alone)
    await apply(world, alone, allow_outage=True)
    await asyncio.sleep(20)
    assert (sessions(world), exits("198.51.100.1")) == (["down"], {"edge2"})
    assert "none" not in edge2.history


@story
async def test_a_border_drains_gracefully_and_only_while_the_other_has_its_session(
    world, exits, edge1, edge2
):
    edge2.expect(1)
    await world.until(lambda: sessions(world) == ["up", "down"])
    assert "edge1" in (await drain(world, "leaf1", dry_run=True)).cut_off
    edge2.expect(65000)
    await world.until(lambda: exits() == BOTH)
    assert "edge1" not in (await drain(world, "leaf1", allow_outage=True)).cut_off
    assert (edge1.history, exits()) == (["all", "disfavoured", "none"], {"edge2"})


@story
async def test_a_packet_in_a_queue_still_finds_the_exit_that_it_was_given(
    world, exits, edge1, edge2
):
    def exit_count():
        return sum(at in EXIT_LOCATORS for at in routes_of(world.service.controller.state).exits)

    source, spine = str(world.cabled.endpoints["h1"].ip), world.cabled.switches["spine1"]
    [(_, queued)] = Devices(world).send("h1", IP(src=source, dst="203.0.113.9") / UDP())
    edge1.expect(1)
    await asyncio.sleep(0.3)
    assert exits() == {"edge2"}
    assert world.boxes["spine1"].forward(spine.ports[-1].number, queued)
    await world.until(lambda: not exit_count(), 1)
