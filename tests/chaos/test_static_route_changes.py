"""What becomes of the packets in queues when `apply` edits a static route."""

import asyncio

import pytest
from scapy.layers.inet import IP, UDP

from tests.chaos.stories import apply
from tests.chaos.test_next_hop_tracking import SITE, Devices
from tests.chaos.world import run_story
from treadle_controller.fabric import FabricSpec


def without(*names):
    routers = {name: each for name, each in SITE["routers"].items() if name not in names}
    return {"routers": routers, "links": [each for each in SITE["links"] if each[0] not in names]}


def default_via(*names):
    return {"routes": [{"prefix": "0.0.0.0/0", "via": list(names)}]}


def queue_packets(world, devices, address):
    """Return a function that sends on some packets that have left their first leaf."""
    source = str(world.cabled.endpoints["h1"].ip)
    sent = [devices.send("h1", IP(src=source, dst=address) / UDP(sport=n)) for n in range(12)]

    def arrive(frames):
        switch = world.cabled.switches["leaf3"]
        while frames and (port := switch.port_at.get(frames[0][0])):
            if port.endpoint:
                return port.endpoint.name
            switch = world.cabled.switches[port.peer.node]
            frames = world.boxes[switch.name].forward(port.peer.port, frames[0][1])
        return None

    return lambda: set(map(arrive, sent))


NO_VRFS = {"hosts": SITE["hosts"] | {"h1": {}}, "routes": [], **without("edge1", "edge2")}


@pytest.mark.parametrize(
    ("edits", "address", "receivers"),
    [
        (default_via("edge2"), "203.0.113.9", {"edge1", "edge2"}),
        (default_via("edge2") | without("edge1"), "203.0.113.9", {"edge2"}),
        (NO_VRFS, "10.8.0.1", {"gw1", "gw2"}),
    ],
    ids=["another via", "a router goes too", "the last route goes"],
)
def test_a_queued_packet_still_finds_its_exit_which_goes_soon_after(edits, address, receivers):
    async def story(world):
        devices = Devices(world)
        await world.start()
        await world.until_well()
        arrivals = queue_packets(world, devices, address)
        await apply(world, FabricSpec.model_validate(SITE | edits), allow_outage=True)
        await asyncio.sleep(0.4)
        assert arrivals() == receivers
        await world.until(lambda: arrivals() == {None}, 1)
        assert not world.service.controller.state.documents["vrfs"]

    run_story(story, FabricSpec.model_validate(SITE))


def test_each_of_several_quick_edits_gets_its_full_time_even_across_a_restart():
    async def story(world):
        devices = Devices(world)
        await world.start()
        await world.until_well()
        for site in (SITE | default_via("edge1"), SITE, SITE | default_via("edge2")):
            arrivals = queue_packets(world, devices, "203.0.113.9")
            await apply(world, FabricSpec.model_validate(site))
            await asyncio.sleep(0.15)
        await asyncio.sleep(0.3)
        await world.crash()
        await world.start()
        await asyncio.sleep(0.3)
        assert arrivals() == {"edge1", "edge2"}
        await world.until(lambda: arrivals() == {None}, 1)

    run_story(story, FabricSpec.model_validate(SITE))
