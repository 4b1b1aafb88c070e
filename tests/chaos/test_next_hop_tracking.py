"""Next hops that die behind a carrier, with the real service and compiled P4 on a virtual clock."""

import asyncio
from collections import Counter
from functools import partial

from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import ICMPv6ND_NA, ICMPv6ND_NS, IPv6
from scapy.layers.l2 import ARP, Ether

from tests.chaos.stories import apply, drain
from tests.chaos.world import run_story
from treadle_controller.fabric import FabricSpec
from treadle_core.wire.base import format_mac

BOTH = {"edge1", "edge2"}
SITE = {
    "switches": ["leaf1", "leaf2", "leaf3", "spine1"],
    "hosts": {"h1": {"ipv6": "fd00::1"}, "gw1": {}, "gw2": {}, "alone": {}},
    "routers": {"edge1": {"ip": "192.0.2.1", "ipv6": "2001:db8::1"}, "edge2": {"ip": "192.0.2.5"}},
    "routes": [
        {"prefix": "0.0.0.0/0", "via": ["edge1", "edge2"]},
        {"prefix": "10.8.0.0/16", "via": ["gw1", "gw2"]},
        {"prefix": "10.9.0.0/16", "via": "alone"},
    ],
    "links": [
        *([node, "leaf1"] for node in ("edge1", "gw1", "spine1")),
        *([node, "leaf2"] for node in ("edge2", "gw2", "spine1")),
        *([node, "leaf3"] for node in ("h1", "alone", "spine1")),
    ],
}


class Devices:
    """The hosts and routers. Each answers the requests that `heeds` has it answer, or else all."""

    def __init__(self, world):
        self.world, self.heeds, self.asked = world, {}, Counter()
        for name, box in world.boxes.items():
            box.on_sent = partial(self._on_frame, world.cabled.switches[name])

    def kill(self, *names):
        self.heeds |= dict.fromkeys(names, lambda _: False)

    def send(self, name, packet):
        node = self.world.cabled.attached[name]
        frame = Ether(src=format_mac(node.mac), dst="02:00:00:00:00:02") / packet
        return self.world.boxes[node.switch].forward(node.port, bytes(frame))

    def exits(self, address="203.0.113.9"):
        """Return where h1's flows end. None stands for a drop."""
        return {self._walk(address, flow) for flow in range(12)}

    def alerts(self):
        found = self.world.service.health.report().alerts
        return sorted(
            each.summary.split(",")[0] for each in found if each.kind == "silent_next_hop"
        )

    def _walk(self, address, flow):
        fabric, switch = self.world.cabled, "leaf3"
        sent = self.send(
            "h1", IP(src=str(fabric.endpoints["h1"].ip), dst=address) / UDP(sport=flow)
        )
        while sent and (port := fabric.switches[switch].port_at.get(sent[0][0])):
            if port.endpoint:
                return port.endpoint.name
            switch = port.peer.node
            sent = self.world.boxes[switch].forward(port.peer.port, sent[0][1])
        return None

    def _on_frame(self, switch, number, frame):
        if frame[12:14] not in (b"\x08\x00", b"\x08\x06", b"\x86\xdd"):
            return
        node, request = switch.port_at[number].endpoint, Ether(frame)
        self.asked[node.name] += 1
        assert request.dst == format_mac(node.mac)
        if not self.heeds.get(node.name, lambda _: True)(request):
            return
        if UDP in request:  # an echo, which is forwarded like any packet
            packet = request.payload
            for layer in (packet, packet[UDP]):
                layer.fields.pop("chksum", None)
                layer.clear_cache()
            assert (bytes(request), packet.src) == (frame, packet.dst)
            assert not self.send(node.name, packet)
        elif ARP in request:
            assert (request.op, request.pdst) == (1, str(node.ip))
            self.send(node.name, ARP(op=2, hwsrc=request.dst, psrc=request.pdst, pdst=request.psrc))
        else:
            del request[ICMPv6ND_NS].cksum
            assert (bytes(request), request.tgt) == (frame, str(node.ipv6))
            reply = IPv6(src=request.tgt, dst=request[IPv6].src) / ICMPv6ND_NA(tgt=request.tgt)
            self.send(node.name, reply)


def story(test):
    async def from_the_start(world):
        devices = Devices(world)
        await world.start()
        await world.until_well()
        assert devices.exits() == BOTH
        await test(world, devices)

    return lambda: run_story(from_the_start, FabricSpec.model_validate(SITE))


@story
async def test_a_dead_next_hops_traffic_moves_within_a_second_and_comes_back(world, devices):
    devices.kill("edge1", "gw2")
    await asyncio.sleep(1)
    assert (devices.exits(), devices.exits("10.8.0.1")) == ({"edge2"}, {"gw1"})
    for _ in range(4):  # as a dead server's NIC might
        devices.send("gw2", ARP(op=2, hwsrc="02:00:00:00:00:09", psrc="10.0.0.9"))
        await asyncio.sleep(1)
        assert devices.exits("10.8.0.1") == {"gw1"}
    assert devices.alerts() == ["edge1", "gw2"]
    devices.heeds.clear()
    await world.until_well()
    assert (devices.exits(), devices.exits("10.8.0.1")) == (BOTH, {"gw1", "gw2"})


@story
async def test_a_silent_next_hop_is_kept_while_no_other_could_take_its_traffic(world, devices):
    devices.kill("edge1", "edge2")
    await asyncio.sleep(4)
    assert (devices.exits(), devices.alerts()) == (BOTH, ["edge1", "edge2"])
    del devices.heeds["edge2"]
    await world.until(lambda: devices.exits() == {"edge2"})
    for ends in (("edge2", "leaf2"), ("leaf2", "spine1")):
        [link] = world.cabled.links_between(*ends)
        world.set_link(link, False)
        await world.until(lambda: devices.exits() == {"edge1"})
        world.set_link(link, True)
        await world.until(lambda: devices.exits() == {"edge2"})


@story
async def test_no_stall_or_restart_changes_a_verdict(world, devices):
    devices.kill("gw2")
    await asyncio.sleep(2)
    service = world.service
    documents = service.controller.state.documents
    for step in range(10):
        world.stall(3)
        await asyncio.sleep(0.03 * step)
    world.boxes["leaf1"].answers.clear()
    await asyncio.sleep(8)
    world.boxes["leaf1"].answers.set()
    await asyncio.sleep(5)
    assert service.controller.state.documents is documents
    await world.crash(closing=False)
    await world.start()
    await asyncio.sleep(6)
    assert not any(agent.updates_written for agent in world.service.agents.values())
    assert devices.alerts() == ["gw2"]


@story
async def test_a_router_that_heeds_only_one_kind_of_request_is_never_given_up(world, devices):
    devices.heeds["edge1"] = lambda request: ICMPv6ND_NS in request
    devices.heeds["edge2"] = lambda request: request.psrc == "192.0.2.6"  # the rest of its /30
    await asyncio.sleep(3)
    devices.asked.clear()
    await asyncio.sleep(3)
    assert not world.service.controller.state.documents
    assert devices.asked["edge1"] == devices.asked["gw1"] <= 10


@story
async def test_nothing_is_asked_with_no_choice_of_route_or_on_a_drained_leaf(world, devices):
    await drain(world, "leaf1", allow_outage=True)
    assert set(devices.asked) == {*BOTH, "gw1", "gw2"}
    devices.kill("edge2")
    await asyncio.sleep(2)
    await apply(world, FabricSpec.model_validate(SITE | {"routes": []}))
    await asyncio.sleep(1)
    devices.asked.clear()
    await asyncio.sleep(5)
    assert not devices.asked
    assert not any(world.service.controller.state.documents.values())
