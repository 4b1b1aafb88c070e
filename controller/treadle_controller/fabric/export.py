"""From the model back to a fabric file's contents."""

from treadle_controller.fabric.model import Fabric
from treadle_controller.fabric.spec import FabricSpec, HostSpec, LinkSpec, SwitchSpec


def explicit_spec(fabric: Fabric, rate_scale: float = 1) -> FabricSpec:
    """Return a spec that lists every switch, host and link, with its ports and addresses."""
    endpoints = {endpoint.link: endpoint for endpoint in fabric.endpoints.values()}
    links = []
    for link in fabric.links:
        endpoint = endpoints.get(link)
        links.append(
            LinkSpec(
                ends=(str(link.a), str(link.b)),
                rate=max(1, round(link.rate_bps * rate_scale)),
                delay=link.delay_ns,
                ip=endpoint.ip if endpoint else None,
                mac=endpoint.mac if endpoint else None,
            )
        )
    parts = {
        "generate": None,
        "switches": {
            name: fabric.spec.switches.get(name, SwitchSpec()) for name in fabric.switches
        },
        "hosts": dict.fromkeys(fabric.hosts, HostSpec()),
        "links": tuple(links),
    }
    return fabric.spec.model_copy(update=parts)
