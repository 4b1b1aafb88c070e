"""Sites in the fabric file."""

import pytest
import yaml

from treadle_controller.fabric import FabricSpec, build_fabric, load_fabric
from treadle_controller.fabric.export import explicit_spec, to_yaml
from treadle_core.errors import TreadleError
from treadle_core.locations import TOPOLOGIES

FILE = TOPOLOGIES / "two-sites.yaml"
WEST, EAST = ["leaf1", "leaf2", "spine1", "spine2"], ["leaf3", "leaf4", "spine3", "spine4"]


def changed(links=(), **keys):
    given = yaml.safe_load(FILE.read_text()) | keys
    return build_fabric(FabricSpec(**given | {"links": [*given["links"], *links]}))


def test_each_site_has_its_own_tiers_and_pod_and_a_long_link_is_in_neither():
    fabric = load_fabric(FILE)
    spine = fabric.switches["spine1"]
    assert (spine.site, spine.tier, spine.uplinks) == ("west", 2, ())
    assert [port.peer.node for port in spine.wan_ports] == ["spine3"]
    assert [fabric.switches[name].pod for name in WEST + EAST] == [0] * 4 + [1] * 4
    assert (fabric.site_irregularity, len(fabric.wan_links)) == (None, 2)
    assert fabric.longest_crossing_ns < 10**6


def test_an_exported_fabric_keeps_its_sites():
    text = to_yaml(explicit_spec(load_fabric(FILE)))
    assert build_fabric(FabricSpec(**yaml.safe_load(text))).wan_links == load_fabric(FILE).wan_links


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"sites": {"west": WEST, "east": EAST[1:]}}, "leaf3 is in no site"),
        ({"sites": {"west": WEST, "east": [*EAST, "leaf1"]}}, "leaf1 is in west already"),
        ({"sites": {"west": [*WEST, "spine9"], "east": EAST}}, "no switch is named 'spine9'"),
        ({"sites": {"west": WEST, "east": EAST[:3], "south": EAST[3:]}}, "it has no host"),
        ({"sites": {"west": WEST[:2], "east": EAST + WEST[2:]}}, "no path joins it to leaf1"),
        ({"links": [["h1", "leaf3"]]}, "h1 is cabled to east and west"),
        ({"links": [["leaf1", "leaf3"], ["leaf2", "leaf3"]]}, "through another site is no longer"),
    ],
)
def test_a_mistake_in_the_sites_is_named(change, problem):
    with pytest.raises(TreadleError, match=problem):
        changed(**change)
