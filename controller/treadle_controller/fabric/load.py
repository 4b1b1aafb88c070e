"""Reads a fabric file."""

from pathlib import Path

from treadle_controller.fabric.build import build_fabric
from treadle_controller.fabric.model import Fabric
from treadle_controller.fabric.spec import FabricSpec
from treadle_core.documents import FieldError, read_document


def load_fabric(path: Path) -> Fabric:
    """Return the fabric in a file, or raise an error that gives the line and a likely fix."""
    document = read_document(path)
    try:
        return build_fabric(document.validate(FabricSpec))
    except FieldError as error:
        raise document.locate(error) from None
