"""The fabric: what its file says, and the model that planners read."""

from treadle_controller.fabric.build import build_fabric
from treadle_controller.fabric.generate import leaf_spine
from treadle_controller.fabric.load import load_fabric
from treadle_controller.fabric.model import End, Endpoint, Fabric, Link, Port, Switch
from treadle_controller.fabric.spec import FabricSpec

__all__ = [
    "End",
    "Endpoint",
    "Fabric",
    "FabricSpec",
    "Link",
    "Port",
    "Switch",
    "build_fabric",
    "leaf_spine",
    "load_fabric",
]
