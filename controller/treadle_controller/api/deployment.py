"""Changing the switches' pipelines."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Query
from google.protobuf.message import DecodeError
from pydantic import Base64Bytes

from treadle_controller.api.access import Running
from treadle_controller.deploy.pipeline import Pipeline, listing
from treadle_controller.deploy.rolling import Choices, Roller
from treadle_controller.deploy.survey import Deployment, plan_problems
from treadle_controller.fabric import Fabric, FabricSpec, build_fabric
from treadle_controller.fabric.numbering import numbering_of
from treadle_controller.jobs import NotFoundError
from treadle_core.errors import TreadleError
from treadle_core.p4runtime import p4r
from treadle_core.profiles import profile_named

router = APIRouter(prefix="/deployment", tags=["deployment"])


@dataclass
class Shipment:
    """A serialized `p4.v1.ForwardingPipelineConfig`, and the switches that should run it.

    With no `profile`, each switch keeps the one that it has.
    """

    switches: list[str]
    config: Base64Bytes
    profile: str | None = None


@dataclass
class Order:
    """With `fabric`, the deployment is refused unless that is the running fabric."""

    pipelines: list[Shipment]
    fabric: FabricSpec | None = None


@router.post("")
async def deploy(
    service: Running,
    order: Order,
    dry_run: bool = False,
    verify: bool = False,
    allow_outage: bool = False,
    timeout_s: Annotated[float, Query(gt=0, le=3600)] = 300,
) -> Deployment:
    """Check a deployment and, unless it is refused or a dry run, start it. It needs no caller."""
    controller = service.controller
    service.refuse_while_deploying()
    if order.fabric:
        _require_running(order.fabric, controller.state.fabric)
    wanted: dict[str, Pipeline] = {}
    for shipment in order.pipelines:
        try:
            config = p4r.ForwardingPipelineConfig.FromString(shipment.config)
        except DecodeError:
            raise TreadleError("a config is not a ForwardingPipelineConfig") from None
        profile = profile_named(shipment.profile) if shipment.profile else controller.state.profile
        pipeline = Pipeline(profile, config)
        wanted |= {controller.state.fabric.switch(n).name: pipeline for n in shipment.switches}
    ports = {name: agent.target.ports for name, agent in service.agents.items()}
    roller = Roller(service, wanted, Choices(verify, allow_outage, timeout_s))
    await roller.check()
    deployment = roller.deployment
    if problems := plan_problems(controller.state, controller.schema, wanted, ports):
        deployment.state, deployment.problems = "refused", problems + deployment.problems
    if deployment.state == "planned" and not dry_run:
        service.refuse_while_deploying()
        deployment.state, service.deployment = "running", deployment
        service.spawn(roller.run())
    return deployment


@router.get("")
async def latest(service: Running) -> Deployment:
    """The deployment that is running, or the last one."""
    if not service.deployment:
        raise NotFoundError("this controller has made no deployment")
    return service.deployment


def _require_running(spec: FabricSpec, running: Fabric) -> None:
    """A deployment changes profiles and pipelines, so must agree on the cables and the boxes."""

    def parts(fabric: Fabric) -> object:
        left_out = {"profile", "pipeline", "tls"}
        boxes = {
            name: listing(fabric, name).model_dump(exclude=left_out) for name in fabric.switches
        }
        return boxes, {link[:2] for link in fabric.links}

    if parts(build_fabric(spec, numbering_of(running))) != parts(running):
        raise TreadleError(
            "this file differs from the running fabric in its links, addresses or ports: "
            "`treadle apply` it first"
        )
