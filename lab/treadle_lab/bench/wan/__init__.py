"""`treadle bench wan`: the transport between sites. All its parts but `lab` run in virtual time."""

from treadle_lab.bench.wan import in_lab, messages, streams

PARTS = {
    "goodput": streams.goodput,
    "schemes": messages.schemes,
    "example": messages.worked_example,
    "connections": streams.connections,
    "sharing": streams.sharing,
    "paths": streams.paths,
    "lab": in_lab.run,
}
