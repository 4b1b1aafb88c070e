"""BGP routers that die behind a carrier, on a virtual clock. Their sessions notice nothing."""

import asyncio
from contextlib import asynccontextmanager
from unittest.mock import patch

from scapy.layers.inet import UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import ARP

from tests.chaos.stories import apply
from tests.chaos.test_bgp_changes import Router
from tests.chaos.test_next_hop_tracking import BOTH, Devices
from tests.chaos.test_next_hop_tracking import SITE as STATIC
from tests.chaos.world import run_story
from treadle_controller.fabric import FabricSpec
from treadle_controller.mechanisms.bgp import peer, speaker
from treadle_controller.mechanisms.bgp.policy import Path

PATH_LENGTHS = {"edge1": 1, "edge2": 1, "second": 2, "third": 3}


def site(border_of_edge2="192.0.2.102"):
    neighbours = {
        name: {
            "asn": 64500 + n,
            "ip": f"192.0.2.{100 + n}",
            "multihop": {"router": f"127.0.1.{n}", "controller": "127.0.0.1"},
        }
        for n, name in enumerate(PATH_LENGTHS, 1)
    }
    neighbours["edge1"]["ipv6"], neighbours["edge2"]["ip"] = "2001:db8::2", border_of_edge2
    routers = STATIC["routers"] | {"second": {"ip": "192.0.2.9"}, "third": {"ip": "192.0.2.13"}}
    links = [*STATIC["links"], ["second", "leaf1"], ["third", "leaf2"]]
    bgp = {"asn": 65000, "neighbours": neighbours}
    return FabricSpec.model_validate(
        STATIC | {"routes": [], "routers": routers, "links": links, "bgp": bgp}
    )


class RestartingRouter(Router):
    """It has graceful restart on, and is not to be reached once it has begun one."""

    is_restarting = False

    def connect(self, session):
        self._events = asyncio.Queue()
        if not self.is_restarting:
            length = PATH_LENGTHS[session.router]
            path = Path(length, 0, 0, (session.peer_asn,) * length)
            opening = speaker.Opened(120, {4: True}), speaker.Established()
            table = speaker.Update(4, self.prefixes, path), speaker.EndOfRib(4)
            self._events.put_nowait([*opening, *table])
        return self

    def restart(self):
        self.is_restarting = True
        self._events.put_nowait([speaker.Ended("it closed the connection", is_graceful=True)])


def story(test):
    async def from_the_start(world):
        routers, devices = {name: RestartingRouter() for name in PATH_LENGTHS}, Devices(world)

        @asynccontextmanager
        async def running(session, _):
            yield routers[session.router].connect(session)

        with patch.object(peer.speaker, "running", running):
            await world.start()
            await world.until(lambda: devices.exits() == BOTH)
            await asyncio.sleep(1)
            await test(world, devices, routers)

    return lambda: run_story(from_the_start, site())


def alerts(world):
    return [each.summary for each in world.service.health.report().alerts]


@story
async def test_traffic_goes_to_the_best_router_that_answers_within_a_second(
    world, devices, routers
):
    for dead, left in ("edge1", {"edge2"}), ("edge2", {"second"}), ("second", {"third"}):
        devices.kill(dead)
        await asyncio.sleep(1)
        assert devices.exits() == left
    devices.kill("third")
    await asyncio.sleep(1)
    assert devices.exits() == BOTH
    devices.heeds.clear()
    devices.kill("edge1", "edge2", "second")
    await world.until(lambda: devices.exits() == {"third"}, 2)
    devices.heeds.clear()
    await world.until(lambda: devices.exits() == BOTH, 2)


@story
async def test_a_router_in_graceful_restart_keeps_its_traffic_while_it_forwards(
    world, devices, routers
):
    devices.heeds["edge1"] = lambda request: UDP in request and IPv6 in request
    devices.heeds["edge2"] = lambda request: UDP in request
    for name in BOTH:
        routers[name].restart()
    await asyncio.sleep(4)
    assert devices.exits() == BOTH
    assert "next_hop_tracking" not in world.service.controller.state.documents
    devices.kill("edge1")
    await world.until(lambda: devices.exits() == {"edge2"}, 1)
    await asyncio.sleep(8)
    assert [each for each in alerts(world) if "edge1" in each] == [
        "edge1, a BGP neighbour, does not answer"
    ]


@story
async def test_a_restart_of_the_controller_moves_nothing(world, devices, routers):
    devices.kill("edge1", "edge2")
    await asyncio.sleep(3)
    await world.crash(closing=False)
    await world.start()
    await asyncio.sleep(5)
    assert not any(agent.updates_written for agent in world.service.agents.values())
    assert (devices.exits(), devices.alerts()) == ({"second"}, ["edge1", "edge2"])


@story
async def test_a_router_that_waits_for_its_new_addresses_is_asked_at_the_old_ones(
    world, devices, routers
):
    def is_from_the_old_subnet(request):
        return (request.psrc if ARP in request else request.payload.src) == "192.0.2.102"

    devices.heeds["edge2"] = is_from_the_old_subnet
    spec = site(border_of_edge2="192.0.2.202").model_dump(mode="json", exclude_unset=True)
    spec["bgp"]["asn"] = 65001
    routers["edge1"].is_restarting = True  # so edge2's turn does not come
    applying = world.spawn(apply(world, FabricSpec.model_validate(spec)))
    await asyncio.sleep(6)
    applying.cancel()
    assert (devices.exits(), devices.alerts()) == ({"edge2"}, [])
