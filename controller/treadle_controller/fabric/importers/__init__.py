"""Readers for other projects' topology files. Each only reads: no command in a file is ever run."""

from treadle_controller.fabric.importers import containerlab, p4_json
from treadle_controller.fabric.importers.draft import Draft
from treadle_core.documents import Document


def import_document(document: Document) -> Draft | None:
    """Return the fabric in a foreign YAML or JSON document, or None if it is Treadle's own."""
    data = document.data
    if not isinstance(data, dict):
        return None
    if isinstance(topology := data.get("topology"), dict):
        return containerlab.read(data) if "nodes" in topology else p4_json.read_p4app(data)
    return p4_json.read_tutorial(data) if p4_json.is_tutorial(data) else None
