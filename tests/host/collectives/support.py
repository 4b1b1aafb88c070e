"""What the tests of collectives in virtual time share."""

from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from treadle_controller.fabric import FabricSpec, build_fabric, leaf_spine
from treadle_core.profiles import VIRTUAL, Feature
from treadle_host import TreadleError
from treadle_lab.sim import Network

FABRIC = build_fabric(leaf_spine())


def three_sites(loss=0.01):
    """`w1` to `w4` are under two spines, `e1` to `e4` under one, and `n1` and `n2` on one leaf."""
    leaves = {"wa": "w1 w2", "wb": "w3 w4", "ea": "e1 e2", "eb": "e3 e4", "north": "n1 n2"}
    sites = {"west": ["wa", "wb", "ws1", "ws2"], "east": ["ea", "eb", "es"], "north": ["north"]}
    hosts = {host: leaf for leaf, names in leaves.items() for host in names.split()}
    links = [*hosts.items(), *product(["wa", "wb"], ["ws1", "ws2"]), ("ea", "es"), ("eb", "es")]
    far = [("ws1", "es"), ("ws2", "es"), ("es", "north"), ("ws1", "north")]
    links += [{"ends": ends, "delay": "1 ms", "rate": "20G", "loss": loss} for ends in far]
    switches = [name for each in sites.values() for name in each]
    return build_fabric(FabricSpec(switches=switches, hosts=list(hosts), sites=sites, links=links))


SITES = three_sites()
PLAIN_SWITCHES = replace(
    VIRTUAL, features=VIRTUAL.features - {Feature.MULTICAST, Feature.AGGREGATION}
)

A_NIC_EACH = ("h1", "h2", "h3", "h5", "h8")
SHARED_NICS = ("h3", "h1", "h3", "h6", "h1", "h3")  # uneven, and not contiguous
ONE_HOST = ("h2",) * 3
LAYOUTS = {
    "a NIC each": (A_NIC_EACH, VIRTUAL),
    "shared NICs": (SHARED_NICS, VIRTUAL),
    "one host": (ONE_HOST, VIRTUAL),
    "one rank": (("h1",), VIRTUAL),
    "plain switches": (A_NIC_EACH, PLAIN_SWITCHES),
    "plain switches, shared NICs": (SHARED_NICS, PLAIN_SWITCHES),
    "two sites": (("w1", "e1", "w3", "e4", "w4"), VIRTUAL),
    "three sites, shared NICs": (("e1", "w1", "n1", "e1", "w3", "e3"), VIRTUAL),
    "two sites, plain switches": (("w1", "e1", "w3", "e4", "w4"), PLAIN_SWITCHES),
}


def form(hosts=A_NIC_EACH, profile=VIRTUAL, seed=1, **options):
    network = Network(SITES if hosts[0] in SITES.hosts else FABRIC, profile=profile, seed=seed)
    return network, network.join("job", hosts, **options)


def on_all(jobs, start):
    """Start a call on every rank, and return their results."""
    return [work.wait() for work in [start(job) for job in jobs]]


def errors_of(works):
    """Return what each call raises, or None."""

    def error_of(work):
        try:
            work.wait()
        except TreadleError as error:
            return error
        return None

    return [error_of(work) for work in works]


def run_programs(network, jobs, program):
    return network.clock.gather(partial(program, job) for job in jobs)


def random_bytes(size, seed=0):
    return np.random.default_rng(seed).integers(0, 256, size, np.uint8)


def assert_same(one, other):
    assert (one.dtype, one.shape, one.tobytes()) == (other.dtype, other.shape, other.tobytes())


def bytes_sent(network, source, target):
    return network.between(source, target)[0].counters.bytes
