"""Spraying across Mininet, on real sockets."""

import json
from pathlib import Path

from treadle_controller.fabric import build_fabric, leaf_spine
from treadle_host.roce import NicSettings, Outcome
from treadle_host.roce.live import LiveNic

FABRIC = build_fabric(leaf_spine(link={"rate": "25 Mb/s"}, spraying={"queue_limit": "12 kB"}))
SENDERS, RECEIVER = ("h1", "h3", "h5"), "h8"
SIZE_BYTES = 400_000


def take_part(address, algorithm, folder, to):
    """Run on a host. Files in `folder` tell the senders when to start, and the receiver to stop."""
    folder, settings = (
        Path(folder),
        NicSettings(transport="spray", algorithm=algorithm, timeout="2s"),
    )
    with LiveNic(settings, **address) as nic:
        (folder / f"{address['ip']}.ready").touch()
        while len(list(folder.glob("*.ready"))) <= len(SENDERS):
            nic.wait(0.002)
        if to:
            nic.send(to, 2, SIZE_BYTES)
            ended = nic.wait(60)
            (folder / f"{address['ip']}.done").touch()
        else:
            ended = []
            while len(list(folder.glob("*.done"))) < len(SENDERS):
                ended += nic.wait(0.01)
            ended += nic.wait(0)
        return {"ended": [[each.outcome, each.size_bytes] for each in ended], **vars(nic.totals)}


def sent_bytes(lab, end):
    _, interface = lab.interface(end)
    [link] = json.loads(lab.run(None, "ip", "-json", "-stats", "link", "show", interface).stdout)
    return link["stats64"]["tx"]["bytes"]


def test_an_incast_is_sprayed_over_both_spines_and_trimmed_and_arrives_whole(make_lab, tmp_path):
    lab = make_lab(FABRIC)
    for algorithm in ("nscc", "rccc"):
        (folder := tmp_path / algorithm).mkdir()
        calls = {
            host: {
                "address": {"mac": each.mac, "ip": str(each.ip), "rate_bps": each.link.rate_bps},
                "algorithm": algorithm,
                "folder": str(folder),
                "to": None if host == RECEIVER else str(FABRIC.endpoint(RECEIVER).ip),
            }
            for host in (*SENDERS, RECEIVER)
            for each in [FABRIC.endpoint(host)]
        }
        found = lab.call(take_part, calls, 120)
        assert found.pop(RECEIVER)["ended"] == [[Outcome.RECEIVED, SIZE_BYTES]] * len(SENDERS)
        assert [each["ended"] for each in found.values()] == [[[Outcome.SENT, SIZE_BYTES]]] * 3
        assert sum(each["trimmed_packets"] for each in found.values()) > 0
    uplinks = [f"leaf1:{port.number}" for port in FABRIC.switches["leaf1"].fabric_ports]
    assert min(sent_bytes(lab, end) for end in uplinks) > SIZE_BYTES / 4
