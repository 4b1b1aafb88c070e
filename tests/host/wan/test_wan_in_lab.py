"""Real programs between two sites of a lab."""

import json
import os
import random
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import treadle_host
from tests.support.waiting import eventually
from treadle_controller.fabric import FabricSpec, build_fabric, load_fabric
from treadle_controller.fabric.export import to_yaml
from treadle_core.locations import TOPOLOGIES
from treadle_lab.bench.allreduce.pytorch import missing_for_pytorch
from treadle_lab.live.forked_ranks import call_as_ranks

pytestmark = pytest.mark.slow

MISSING = missing_for_pytorch("torch")
DILOCO = Path(__file__).parents[3] / "examples" / "diloco.py"


@pytest.fixture(scope="module")
def lab(make_lab):
    return make_lab(load_fabric(TOPOLOGIES / "two-sites.yaml"))


def least_round_trip_ms(lab, source, destination):
    output = lab.run(source, "ping", "-c", "5", "-i", "0.05", "-w", "20", destination).stdout
    return float(re.search(r"mdev = ([\d.]+)", output)[1])


def test_a_link_delays_each_frame_both_ways(lab):
    assert least_round_trip_ms(lab, "h1", "h8") >= 25 > least_round_trip_ms(lab, "h1", "h4")


def test_a_hosts_link_takes_a_delay_and_loses_it_as_the_fabric_changes(make_lab, tmp_path):
    def fabric_with(delay):
        links = [{"ends": ["a", "s"], "delay": delay}, ["b", "s"]]
        return FabricSpec(link={"rate": "10M"}, switches=["s"], hosts=["a", "b"], links=links)

    lab = make_lab(build_fabric(fabric_with("20 ms")))
    assert least_round_trip_ms(lab, "a", "b") >= 40
    assert "rate 10Mbit" in lab.run("a", "tc", "qdisc", "show", "dev", "_delay0").stdout
    (changed := tmp_path / "fabric.yaml").write_text(to_yaml(fabric_with("1 us")))
    apply = [sys.executable, "-m", "treadle_cli", "apply", changed]
    subprocess.run(apply, env=lab.environment(), check=True)
    assert least_round_trip_ms(lab, "a", "b") < 40
    eventually(lambda: "_delay" not in lab.run(None, "ip", "link").stdout)


def exercise():
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    arrays = [np.random.default_rng(n).integers(0, 99, 100_000) for n in range(size)]
    with treadle_host.join("sites", rank, size) as job:
        np.testing.assert_array_equal(job.all_reduce(arrays[rank]), sum(arrays))
        np.testing.assert_array_equal(job.broadcast(arrays[rank], 3), arrays[3])
        np.testing.assert_array_equal(job.all_gather(arrays[rank]), arrays)
        np.testing.assert_array_equal(job.all_to_all([arrays[rank]] * size), arrays)
        return job.sites, sorted({each.path for each in job.report})


def test_collectives_carry_real_bytes_over_links_that_lose_some(lab):
    lab.set_loss("spine1", "spine3", 2)
    results = call_as_ranks(lab, ["h1", "h5", "h3", "h8", "h8"], f"{__name__}:exercise")
    lab.set_loss("spine1", "spine3", 0.1)
    paths = ["aggregation and WAN", "multicast and WAN", "unicast and WAN"]
    assert results == [[[[0, 2], [1, 3, 4]], paths]] * 5


def bytes_sent_east(lab):
    """The first of a link's four TAP devices takes what its first end sends."""
    counters = (f"/sys/class/net/_delay{n}/statistics/tx_bytes" for n in (0, 4))
    return sum(map(int, lab.run(None, "cat", *counters).stdout.split()))


@pytest.mark.parametrize("gateway_refuses", [False, True])
def test_a_push_crosses_once_and_outlives_a_gateway_that_fails(lab, tmp_path, gateway_refuses):
    model = tmp_path / "model.bin"
    model.write_bytes(random.randbytes(8 << 20))
    hosts, treadle = ["h5", "h2", "h6", "h8"], [sys.executable, "-m", "treadle_cli"]
    if gateway_refuses:
        (tmp_path / "h5").mkdir()
        (tmp_path / "h5" / "model.bin").write_text("another")
    receivers = [lab.spawn(h, [*treadle, "receive", str(tmp_path / h)]) for h in hosts]
    try:
        for host in hosts:
            eventually(lambda host=host: ":7472" in lab.run(host, "ss", "-ltn").stdout)
        before = bytes_sent_east(lab)
        pushed = lab.run("h1", *treadle, "push", str(model), "--to", ",".join(hosts))
        copies = (bytes_sent_east(lab) - before) / (8 << 20)
    finally:
        for each in receivers:
            each.terminate()
            each.wait()
    assert pushed.returncode == gateway_refuses, pushed.stdout + pushed.stderr
    for host in hosts[gateway_refuses:]:
        assert (tmp_path / host / "model.bin").read_bytes() == model.read_bytes()
    assert 1 < copies < 1.5 * (1 + gateway_refuses)


@pytest.mark.skipif(bool(MISSING), reason=str(MISSING))
def test_diloco_learns_with_a_tenth_of_the_bytes(lab):
    run = [sys.executable, "-m", "treadle_cli", "lab", "run", "--hosts", "h1,h5,h7", "--"]
    options = ["synchronous", "diloco", "--rounds", "4", "--inner-steps", "10", "--json"]
    done = subprocess.run(
        [*run, sys.executable, DILOCO, *options],
        env=lab.environment(),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    synchronous, diloco = map(json.loads, re.findall("{.*}", done.stdout))
    assert max(synchronous["loss"], diloco["loss"]) < 3.3  # guessing gives 4.85
    assert 9.5 < synchronous["wan_bytes"] / diloco["wan_bytes"] < 10.5
