"""What the controller puts in a Tofino's fixed tables.

With OPEN_P4STUDIO set to a checkout, each row is also checked against the driver's own schemas.
"""

import json
import os
from pathlib import Path

import pytest

from tests.controller.tofino.support import fabric_of
from treadle_controller.deploy.stratum import chassis_config
from treadle_controller.entries import CloneSession, Replica, group
from treadle_controller.fabric.port_map import PortMap
from treadle_controller.protocols.bfruntime import generator, replication, settings
from treadle_controller.protocols.bfruntime.rows import Change, Row, decode_row, encode_change
from treadle_controller.protocols.chassis import chassis_of
from treadle_core.bfruntime.constants import UpdateType
from treadle_core.bfruntime.fixed_tables import fixed_document
from treadle_core.bfruntime.schema import SchemaError, read_schema
from treadle_core.profiles import VIRTUAL, profile_named
from treadle_lab.sim.settings import SwitchSettings

HOST_PORT, UPLINK = 137, 396
READ = {
    "dev.device_configuration": ("num_pipes", "pcie_cpu_port", "recirc_port_list"),
    "tm.port.cfg": ("pg_id", "egress_qid_queues"),
    "$PORT": ("$PORT_UP",),
    "$pre.mgid": ("$MULTICAST_ECMP_ID",),
}
CALLS = {UpdateType.INSERT: "tableEntryAdd", UpdateType.MODIFY: "tableEntryMod"}


def chassis_for(chip, rate="100G", **port):
    profile = profile_named(f"{chip}-routing")
    ports = {1: {"device": HOST_PORT, **port}, 2: 138, 3: 139, 4: UPLINK, 5: 397, 9: 400}
    fabric = fabric_of(
        profile.name, inventory={"ports": ports}, link={"rate": rate, "delay": "1us"}
    )
    return chassis_of(
        fabric, "leaf1", profile, PortMap.of(fabric.spec.switches["leaf1"], profile), 9
    )


def traffic_rows(chassis):
    places = {
        (device := row.key["dev_port"]): Row(
            row.table, row.key, {"pg_id": device % 128, "egress_qid_queues": range(4)}
        )
        for row in settings.queue_map_queries(chassis)
    }
    return list(settings.traffic_rows(chassis, places))


def every_change(chip):
    chassis = chassis_for(chip, "20M", speed="100G", lanes=4, fec=True, autoneg=False)
    session = replication.session_row(CloneSession(2, Replica(68)))
    added = [*map(settings.port_row, chassis.ports), *settings.group_rows(chassis), session]
    added += [settings.port_row(chassis_for(chip, "10G", fec=True, autoneg=True).ports[0])]
    ports = chassis.port_map
    modified = [*traffic_rows(chassis), *generator.sending_rows(chassis.chip, ports, 3, bytes(60))]
    modified += generator.carrier_rows(chassis, ports.home_port) + generator.rearming_rows([UPLINK])
    old, new = group(5, [Replica(1, 1), Replica(2, 2)]), group(5, [Replica(3, 2), Replica(4, 3)])
    return [
        *(Change(UpdateType.INSERT, row) for row in added),
        *(Change(UpdateType.MODIFY, row) for row in modified),
        *replication.group_changes(None, old),
        *replication.group_changes(old, new),
    ]


def documents_of(chip, whose):
    if whose == "ours":
        return [fixed_document(chip)]
    if "OPEN_P4STUDIO" not in os.environ:
        pytest.skip("needs OPEN_P4STUDIO, a checkout")
    folder = Path(os.environ["OPEN_P4STUDIO"], "pkgsrc/bf-drivers/src/bf_rt")
    return [json.loads(path.read_bytes()) for path in folder.glob(f"*/*_tf{chip[-1]}.json")]


@pytest.mark.parametrize("whose", ["ours", "intels"])
@pytest.mark.parametrize("chip", ["tofino1", "tofino2"])
def test_every_table_field_and_value_is_in_the_schema(chip, whose):
    schema = read_schema(*(documents := documents_of(chip, whose)))
    calls = {t["name"]: t.get("supported_apis") for each in documents for t in each["tables"]}
    for change in every_change(chip):
        row, table = change.row, schema.tables[change.row.table]
        sent = decode_row(schema, encode_change(schema, change).entity.table_entry)
        if change.kind is UpdateType.DELETE:
            continue
        assert (sent.key, sent.data.keys(), sent.action) == (row.key, row.data.keys(), row.action)
        assert row.key.keys() == {field.name for field in table.key}
        assert {field.name for field in table.data if field.mandatory} <= row.data.keys()
        if offered := calls[table.name]:
            on_rows = CALLS[change.kind], "tableEntryGet"
            for call in on_rows if row.key else ("tableDefaultEntrySet", "tableDefaultEntryGet"):
                needs_pipe = "pipe_id" in offered[call]["target_attributes"]
                assert row.pipe is not None or not needs_pipe, (row, call)
    for name, fields in READ.items():
        assert all(field in schema.tables[name].data for field in fields)


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        (Row("tm.port.flowcontrol", {"dev_port": 1}, {"mode_rx": "PFC"}), "can only be read"),
        (Row("tm.port.flowcontrol", {"dev_port": 1}, {"mode_tx": "ON"}), "is one of NONE"),
        (Row("tm.port.flowcontrol", {"dev_port": 1}, {"mode": "PFC"}), "no field"),
        (Row("tm.queue.cfg", {"pg_id": 1, "pg_queue": 1}, {"pfc_cos": 256}), "does not fit"),
        (Row("$PORT", {"$DEV_PORT": 1}, {"$PORT_ENABLE": 1}), "cannot hold 1"),
    ],
)
def test_the_check_can_fail(row, problem):
    with pytest.raises(SchemaError, match=problem):
        encode_change(read_schema(fixed_document("tofino1")), Change(UpdateType.MODIFY, row))


@pytest.mark.parametrize(
    ("device", "priorities", "paused"),
    [(HOST_PORT, [1, 1, 1, 3], {1}), (UPLINK, [4, 1, 2, 3], {1, 2, 4})],
)
def test_each_lossless_queue_obeys_a_pause_that_its_neighbour_sends(device, priorities, paused):
    """A queue with priority 0 counts as having none, and the control queue must never pause."""
    chassis = chassis_for("tofino1")
    rows = traffic_rows(chassis)
    queues = [
        r
        for r in rows
        if r.table == "tm.queue.cfg" and (r.pipe, r.key["pg_id"]) == divmod(device, 128)
    ]
    assert [row.data["pfc_cos"] for row in queues] == priorities
    port = settings.port_row(next(port for port in chassis.ports if port.device == device))
    assert port.data["$RX_PFC_EN_MAP"] == port.data["$TX_PFC_EN_MAP"] == sum(1 << n for n in paused)
    [flow_control] = [
        r.data for r in rows if "cos_to_icos" in r.data and r.key["dev_port"] == device
    ]
    for row in (row for row in settings.group_rows(chassis) if row.data["dev_port"] == device):
        classes = [number for number in range(8) if row.data[f"icos_{number}"]]
        sent = {flow_control["cos_to_icos"].index(number) for number in classes} & paused
        assert sent == {priorities[queue] for queue in classes}


def test_a_chip_gets_the_scheduling_and_the_pause_threshold_of_the_simulator():
    chassis = chassis_for("tofino1")
    scheduling = [
        (row.data["max_priority"], row.data["dwrr_weight"])
        for row in traffic_rows(chassis)
        if row.table == "tm.queue.sched_cfg" and (row.pipe, row.key["pg_id"]) == divmod(UPLINK, 128)
    ]
    priorities = [str(each) if each else "LOW" for each in VIRTUAL.queue_priorities]
    assert scheduling == list(zip(priorities, VIRTUAL.queue_weights, strict=True))
    thresholds = {row.data["dynamic_baf"] for row in settings.group_rows(chassis)}
    assert thresholds == {f"{SwitchSettings().pause_alpha:.0%}"}


@pytest.mark.parametrize(("chip", "cells"), [("tofino1", 370), ("tofino2", 168)])
def test_headroom_holds_a_cables_round_trip_and_the_pool_holds_all_of_it(chip, cells):
    chassis = chassis_for(chip)
    headroom = [row.data["pfc_skid_max_cells"] for row in settings.group_rows(chassis)]
    assert len(headroom) == 3 + 2 * 3
    assert headroom[0] == cells  # 25,000 bytes in flight, and three frames of 1,518
    [pool] = [row for row in traffic_rows(chassis) if row.table == "tm.pool.cfg"]
    assert pool.data["size_cells"] == sum(headroom)


def test_a_change_of_a_group_leaves_its_other_copies_alone():
    kept = [Replica(8, 1), Replica(9, 1)]
    old, new = group(5, [*kept, Replica(2, 2)]), group(5, [*kept, Replica(3, 3)])
    changes = [(c.kind.name, c.row.table, c.removes) for c in replication.group_changes(old, new)]
    assert changes == [
        ("INSERT", "$pre.node", False),
        ("MODIFY_INC", "$pre.mgid", False),
        ("MODIFY_INC", "$pre.mgid", True),
        ("DELETE", "$pre.node", False),
    ]


def test_a_fabric_for_spraying_has_no_pfc_and_the_queue_limit_that_the_simulator_uses():
    profile = profile_named("tofino1-routing")
    ports = {1: HOST_PORT, 2: 138, 3: 139, 4: UPLINK, 5: 397}
    fabric = fabric_of(profile.name, inventory={"ports": ports}, spraying={"queue_limit": "160 kB"})
    port_map = PortMap.of(fabric.spec.switches["leaf1"], profile)
    chassis = chassis_of(fabric, "leaf1", profile, port_map)
    buffers = [row.data for row in traffic_rows(chassis) if row.table == "tm.queue.buffer"]
    fixed = [each for each in buffers if each["dynamic_baf"] == "DISABLE"]
    assert [each["guaranteed_cells"] + each["pool_max_cells"] for each in fixed] == [2000] * 3 * 5
    assert all(each["tail_drop_enable"] for each in buffers)
    assert list(settings.group_rows(chassis)) == []
    assert chassis_config("leaf1", 1, chassis).count("DISABLE_BAF") == len(fixed)
    assert len(set(chassis.queue_priorities)) == 1
