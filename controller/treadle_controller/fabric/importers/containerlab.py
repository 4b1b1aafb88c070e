"""containerlab's `NAME.clab.yml`."""

import re
import unicodedata
from collections import Counter
from typing import Any

from treadle_controller.fabric.importers.draft import Draft, shaped
from treadle_controller.fabric.spec import MAX_PORT
from treadle_core.documents import FieldError, Location

_SPECIAL_NODES = ("host", "mgmt-net", "macvlan")


def read(data: dict[str, Any]) -> Draft:
    """Nodes of kind `linux` are hosts, and all others are switches."""
    draft, topology = Draft("a containerlab topology"), data["topology"]
    draft.data["name"] = str(data.get("name") or "fabric")
    draft.ignore(data, ("name", "topology"))
    draft.ignore(topology, ("nodes", "links"))
    defaults = shaped(topology.get("defaults"), {}, ("topology", "defaults"))
    groups = shaped(topology.get("groups"), {}, ("topology", "groups"))
    kinds = set()
    for name, given in shaped(topology["nodes"], {}, ("topology", "nodes")).items():
        place: Location = ("topology", "nodes", name)
        node = shaped(given, {}, place)
        group = shaped(groups.get(str(node.get("group"))), {}, ("topology", "groups"))
        kind = _word((defaults | group | node).get("kind"))
        draft.ignore(node, ("kind", "group"), "a node's ")
        draft.add_node("hosts" if kind == "linux" else "switches", name, place)
        kinds.add(kind or "none")
    others = ", ".join(sorted(kinds - {"linux"}))
    draft.assumed.append(
        f"took nodes of kind linux for hosts, and the others ({others}) for switches"
    )

    cables = {}
    for index, given in enumerate(shaped(topology.get("links"), [], ("topology", "links"))):
        place = ("topology", "links", index)
        link = shaped(given, {}, place)
        ends = [_end(end, place) for end in shaped(link.get("endpoints"), [], place)]
        outside = any(n in _SPECIAL_NODES and n not in topology["nodes"] for n, _ in ends)
        if outside or link.get("type", "veth") != "veth":
            draft.ignored["a link to the outside"] += 1
        else:
            draft.ignore(link, ("endpoints", "type"), "a link's ")
            cables[place] = ends

    # An interface's last number is its port, wherever those numbers tell a switch's ports apart.
    uses = Counter(end for ends in cables.values() for end in ends)
    muddled = {node for (node, port), n in uses.items() if n > 1 or not 1 <= port <= MAX_PORT}
    numbered = draft.data["switches"].keys() - muddled
    if renumbered := sorted(muddled & draft.data["switches"].keys()):
        draft.assumed.append(f"numbered the ports of {', '.join(renumbered)} in the file's order")
    for place, ends in cables.items():
        draft.add_link([f"{n}:{port}" if n in numbered else n for n, port in ends], place)
    return draft


def _word(kind: object) -> str:
    """A host whose kind was typed another way must not pass for a switch."""
    return unicodedata.normalize("NFKC", str(kind or "")).casefold().strip(" .")


def _end(end: Any, place: Location) -> tuple[str, int]:
    if isinstance(end, dict):
        end = f"{end.get('node')}:{end.get('interface')}"
    node, colon, interface = str(end).partition(":")
    if not colon:
        raise FieldError(place, f"{end!r} should be NODE:INTERFACE")
    number = re.search(r"\d{1,4}$", interface)
    return node, int(number[0]) if number else 0
