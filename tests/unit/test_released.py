"""What the first release wrote still opens whole, and what it made public is still there."""

import json
import sqlite3
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from tests.released.surface import MODULES, breaks, surface
from treadle_controller.fabric import load_fabric
from treadle_controller.mechanisms import MECHANISMS
from treadle_controller.schema import Schema
from treadle_controller.store.snapshot import Snapshots
from treadle_controller.store.sqlite import SqliteStore
from treadle_core.profiles import EMBEDDED
from treadle_core.program import treadle_program
from treadle_lab.sim.scenario import load_scenario

ROOT = Path(__file__).parents[2]
RELEASED = ROOT / "tests/released"


@pytest.mark.filterwarnings("ignore:The 'alias' attribute")
def test_every_public_name_argument_flag_and_route_is_still_there():
    now = surface()
    lines = (line.split(":") for line in (RELEASED / "surface.txt").read_text().splitlines())
    broken = {
        thing: now.get(thing, "is gone")
        for thing, parts in lines
        if thing not in now or breaks(parts.split(), now[thing])
    }
    assert broken == {}


@pytest.mark.parametrize(
    ("new", "broken"),
    [
        ("a b= d= * c= e=", False),
        ("a= b= * c=", False),
        ("a * c=", True),
        ("a d= b= * c=", True),
        ("a b * c=", True),
        ("a b= * c= e", True),
    ],
)
def test_only_adding_an_optional_part_is_compatible(new, broken):
    assert breaks(["a", "b=", "*", "c="], new.split()) == broken


def test_the_manual_lists_every_public_module():
    page = (ROOT / "docs/compatibility.md").read_text()
    assert [name for name in MODULES if f"`{name}`" not in page] == []


def test_a_released_fabric_file_means_what_it_did():
    fabric = load_fabric(RELEASED / "fabric.yaml")
    assert [(e.name, e.id, str(e.ip), e.port) for e in fabric.endpoints.values()] == [
        ("h1", 1, "10.1.0.1", 1),
        ("h2", 2, "10.0.1.2", 9),
        ("h3", 9, "10.2.0.3", 1),
    ]
    assert fabric.links_between("leaf2", "spine1")[0][2:] == (400 * 10**9, 500)
    leaf1 = fabric.spec.switches["leaf1"]
    assert (leaf1.address, leaf1.device_id) == ("127.0.0.1:9559", 7)
    assert (fabric.spec.controller.lease, fabric.spec.congestion.ecn.high) == (5 * 10**9, 400_000)


def test_a_released_scenario_draws_the_flows_that_it_did():
    scenario = load_scenario(RELEASED / "scenario.yaml")
    assert list(scenario.workloads) == ["incast", "permutation", "victims", "training"]
    assert Counter(name for name, _ in scenario.schedule) == {
        "permutation": 8,
        "victims": 39,
        "incast": 4,
    }
    assert (len(scenario.setup.faults), scenario.setup.nic.algorithm) == (2, "hpcc")


def test_released_state_comes_back_whole_and_is_saved_again(tmp_path):
    with closing(sqlite3.connect(tmp_path / "state.db")) as db:
        db.executescript((RELEASED / "state.sql").read_text())
        written = dict(db.execute("SELECT key, value FROM documents"))
    served, schema = load_fabric(RELEASED / "fabric.yaml"), Schema(treadle_program().p4info)
    for _ in range(2):
        with closing(SqliteStore(tmp_path / "state.db")) as store:
            store.lead()
            snapshots = Snapshots(store)
            controller = snapshots.restore(served, EMBEDDED, schema, MECHANISMS, 0)
            snapshots.saver(controller)()
        state = controller.state
        assert state.fabric.spec.name == "applied"  # what `apply` made, since the file is the same
        assert (state.drained, [str(k) for k in state.down]) == ({"spine2"}, ["leaf2:4 - spine3:2"])
        waiting, [job] = controller.roster("waiting"), state.jobs
        assert (waiting.missing, waiting.options) == ([0], {"aggregation_slots": 8})
        assert controller.roster("train").seat(2, "t2").endpoint == "h3"
        was = json.loads(written["jobs/train"])["job"]
        assert (job.id, job.epoch, list(job.members)) == (was["id"], was["epoch"], was["members"])
        assert job.grants == was["grants"]
