"""`treadle bench wan`: the transport between sites, and placement. Only `lab` runs in real time."""

from treadle_lab.bench.wan import in_lab, messages, placement, streams

PARTS = {
    "goodput": streams.goodput,
    "schemes": messages.schemes,
    "example": messages.worked_example,
    "connections": streams.connections,
    "sharing": streams.sharing,
    "paths": streams.paths,
    "placement": placement.placement,
    "learning": placement.learning,
    "lab": in_lab.run,
}
