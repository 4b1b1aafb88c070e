"""The alert for a bonded host whose watcher has stopped, on a virtual clock."""

import asyncio

from tests.chaos.stories import apply
from tests.chaos.world import run_story
from treadle_controller.fabric import FabricSpec
from treadle_core.wire.bonds import HEARTBEAT, HEARTBEAT_S, silence_report_frame

BONDED = "db", "web"
SITE = {
    "switches": ["leaf1", "leaf2", "spine1"],
    "hosts": {"h1": {}} | {name: {"bond": True} for name in BONDED},
    "links": [
        ["h1", "leaf1"],
        *([node, leaf] for node in (*BONDED, "spine1") for leaf in ("leaf1", "leaf2")),
    ],
}


def alerts(world):
    return [a for a in world.service.health.report().alerts if a.kind == "unwatched_bond"]


def story(test):
    """The test gets the set of the hosts whose watchers run."""

    async def beat(world, watched):
        while True:
            for nic in (nic for host in watched for nic in world.cabled.hosts[host]):
                if world.is_up(nic.link):
                    world.boxes[nic.switch].receive(
                        nic.port, silence_report_frame(nic.mac, HEARTBEAT)
                    )
            await asyncio.sleep(HEARTBEAT_S)

    async def from_the_start(world):
        world.spawn(beat(world, watched := set(BONDED)))
        await world.start()
        await asyncio.sleep(6)
        assert not world.service.health.report().alerts
        await test(world, watched)

    return lambda: run_story(from_the_start, FabricSpec.model_validate(SITE))


@story
async def test_a_stopped_watcher_raises_an_alert_with_its_host_and_the_remedy(world, watched):
    watched.remove("db")
    [alert] = await world.until(lambda: alerts(world), 5)
    assert alert.subject == "db"
    assert "treadle host setup FILE db" in alert.cause.summary
    assert not world.service.controller.state.down
    watched.add("db")
    await world.until_well()


@story
async def test_a_dead_link_a_stall_or_a_hung_leaf_is_not_blamed_on_a_watcher(world, watched):
    for nic in (*world.cabled.hosts["db"], world.cabled.hosts["web"][1]):
        world.set_link(nic.link, False)
    for _ in range(5):
        world.stall(10)
        await asyncio.sleep(1.2)
        assert not alerts(world)
    world.boxes["leaf1"].answers.clear()
    watched.clear()  # a leaf that hangs passes on no heartbeat
    for _ in range(15):
        await asyncio.sleep(1)
        assert not alerts(world)


@story
async def test_the_alert_and_the_listening_end_with_the_last_bond(world, watched):
    watched.clear()
    await world.until(lambda: len(alerts(world)) == 2)
    links = [each for each in SITE["links"] if each[0] not in BONDED]
    spec = FabricSpec.model_validate(SITE | {"hosts": {"h1": {}}, "links": links})
    await apply(world, spec, allow_outage=True)
    await world.until_well()
    assert not world.service.live_tasks["bonds"].on_packet
