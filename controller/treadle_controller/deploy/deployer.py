"""Changes a live fabric's pipelines one switch at a time, and rolls all back on a failure."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from treadle_controller.changes.deployment import Deployment, Step
from treadle_controller.changes.proposal import Change
from treadle_controller.deploy.survey import survey
from treadle_controller.deploy.verify import verify
from treadle_controller.fabric import Fabric, Link, build_fabric
from treadle_controller.fabric.numbering import numbering_of
from treadle_controller.protocols.connect import connect
from treadle_controller.protocols.connection import as_switch_error
from treadle_controller.protocols.pipeline import Pipeline, listing
from treadle_controller.service.changes import Request
from treadle_controller.service.service import Service
from treadle_core.errors import TreadleError
from treadle_core.profiles import common_to

log = logging.getLogger(__name__)

_QUEUES_EMPTY_S = 0.5
_BORDER_RETURNS_S = 60.0
"""How long a border's drain waits for the BGP sessions of one that was loaded before it."""


@dataclass(frozen=True)
class Choices:
    """The options of one deployment."""

    who: str
    inventory: Fabric | None = None
    """The fabric that lists the new profiles and pipelines."""
    verify: bool = False
    allow_outage: bool = False
    timeout_s: float = 300
    """The time for one switch to load, and again for its links to come back up."""


class Deployer:
    """`check` makes `deployment`, and `run` carries it out."""

    def __init__(self, service: Service, wanted: Mapping[str, Pipeline], choices: Choices) -> None:
        self.deployment = Deployment("planned", [], [])
        self._service, self._wanted, self._choices = service, wanted, choices
        self._controller = service.controller
        self._old: dict[str, Pipeline] = {}
        self._were_drained = self._controller.state.drained
        self._were_down = self._controller.state.down
        self._old_inventory = self._controller.state.fabric
        self._were_unhealthy = {name for name, agent in service.agents.items() if agent.problem}
        borders = {each.switch for each in self._old_inventory.routers.values()}
        self._spare_borders = {name for name in borders if not self._is_sole_border(name)}

    async def check(self, known: list[str]) -> None:
        """Add to the `known` problems, and keep a copy of what each switch runs."""
        agents, allow_outage = self._service.agents, self._choices.allow_outage
        devices = [agent.device for agent in agents.values()]
        self.deployment = await survey(
            self._controller.state, devices, self._wanted, allow_outage=allow_outage
        )
        problems = self.deployment.problems
        problems[:0] = known
        for step in self._waiting() if not problems else ():
            try:
                with as_switch_error("cannot check it"):
                    await self._check_switch(step)
            except TreadleError as error:
                problems.append(f"{step.switch}: {error}")
        # Draining a switch changes its neighbours' routes, so they must all be under control.
        if any(step.running for step in self._waiting()) and not (problems or allow_outage):
            empty = {step.switch for step in self._waiting() if not step.running}
            problems += [
                f"{name} could not follow a drain, so pass --allow-outage: {agent.problem}"
                for name, agent in agents.items()
                if agent.problem and name not in empty
            ]
        if problems:
            self.deployment.state = "refused"

    async def run(self) -> None:
        """Deploy. Whatever happens, `deployment` says how it ended."""
        deployment, begun = self.deployment, []
        try:
            for step in self._waiting():
                begun.append(step)
                step.outcome = "failed"
                name, inventory = step.switch, self._choices.inventory
                await self._load(name, self._wanted[name], inventory, self._choices.verify)
                step.outcome = "deployed"
            if self._choices.verify:
                await self._verify_all()
            deployment.state = "done"
        except TreadleError as error:
            self._fail(str(error))
            deployment.state = "rolled back" if await self._roll_back(begun) else "failed"

    def _waiting(self) -> list[Step]:
        return [step for step in self.deployment.steps if step.outcome == "waiting"]

    async def _check_switch(self, step: Step) -> None:
        agent, pipeline = self._service.agents[step.switch], self._wanted[step.switch]
        common_to([self._controller.state.profile, pipeline.profile])
        if running := agent.loader.pipeline:
            self._old[step.switch] = running
        elif step.running:
            async with connect(agent.device) as connection:
                profile = agent.device.profile or pipeline.profile
                self._old[step.switch] = Pipeline(profile, await connection.config())
        if agent.connection:
            await agent.connection.push(pipeline.config, commit=False)

    async def _load(
        self, name: str, pipeline: Pipeline, inventory: Fabric | None, verified: bool
    ) -> None:
        if name in self._old:
            await self._drain(name)
        await self._record(name, pipeline, inventory)
        self._log(f"{name}: loading {pipeline.cookie:016x}")
        await self._service.reload(name, pipeline)
        agent = self._service.agents[name]
        await self._until(lambda: bool(agent.error) or not agent.problem, f"{name} did not load")
        if agent.error:
            raise TreadleError(agent.error)
        await self._await_links(name)
        if verified and not any(each.problem for each in self._service.agents.values()):
            await self._verify(name)
        if name in self._controller.state.drained - self._were_drained:
            await self._undrain(name)
            self._log(f"{name}: back in service")

    async def _drain(self, name: str) -> None:
        if name not in self._controller.state.drained:
            deadline_s = time.monotonic() + _BORDER_RETURNS_S
            while name in self._spare_borders and self._is_sole_border(name):
                if time.monotonic() > deadline_s:
                    break
                await asyncio.sleep(_QUEUES_EMPTY_S)
            self._log(f"{name}: draining")
            await self._save(f"draining {name}", lambda: self._controller.change_to_drain(name))
        if name in self._controller.state.drained - self._were_drained:
            await self._confirmed(but=name)
            await asyncio.sleep(_QUEUES_EMPTY_S)

    def _is_sole_border(self, name: str) -> bool:
        return bool(self._service.changes.interrupted_by(self._controller.change_to_drain(name)))

    async def _undrain(self, name: str) -> None:
        await self._save(
            f"returning {name} to service",
            lambda: self._controller.change_to_drain(name, undo=True),
        )
        await self._confirmed()

    async def _record(self, name: str, pipeline: Pipeline, inventory: Fabric | None) -> None:
        """Save where the switch's pipeline comes from, so that a restart loads the same."""

        def make_change() -> Change:
            fabric = self._controller.state.fabric
            if not inventory:
                return self._controller.unchanged
            return self._controller.change_to_apply(_with_pipeline_of(inventory, name, fabric))

        await self._save(f"loading {pipeline.cookie:016x} on {name}", make_change)

    async def _save(self, what: str, make_change: Callable[[], Change]) -> None:
        choices = self._choices
        request = Request(choices.who, f"{what}, to deploy", allow_outage=choices.allow_outage)
        await self._service.changes.begin(request, make_change)

    async def _confirmed(self, but: str = "") -> None:
        """Wait for the healthy switches to confirm their writes, unless an outage is allowed."""
        service, excused = self._service, self._were_unhealthy | {but}
        version = service.dispatcher.version

        def is_confirmed() -> bool:
            awaited = service.dispatcher.unconfirmed(version).keys() - excused
            return all(map(service.drains.is_out_of_service, awaited))

        await self._written()
        if not self._choices.allow_outage:
            await self._until(is_confirmed, "a switch did not confirm its writes")

    async def _await_links(self, name: str) -> None:
        """Trust none of the switch's links until both of their ends have received new probes."""
        controller, agents = self._controller, self._service.agents
        fabric = controller.state.fabric
        ports = [p for p in fabric.switches[name].fabric_ports if not agents[p.peer.node].problem]
        controller.health.links.adopt(fabric, [port.link for port in ports], time.monotonic_ns())
        await self._service.commit(controller.on_timer(time.monotonic_ns()))
        for each in {name, *(port.peer.node for port in ports)}:
            agents[each].poke()
        links = {port.link for port in ports}
        if name in self._old:
            links |= {port.link for port in fabric.switches[name].ports if port.endpoint}
            links -= self._were_down

        def missing() -> list[Link]:
            return sorted(links & controller.state.down)

        try:
            await self._until(lambda: not missing(), "its links did not return")
        except TreadleError as error:
            shown = ", ".join(f"{k} ({controller.health.links.reason(k)})" for k in missing())
            raise TreadleError(f"{name}: {error}: {shown}") from None
        await self._written()

    async def _verify_all(self) -> None:
        agents = self._service.agents
        await self._until(lambda: not any(a.problem for a in agents.values()), "a switch is unwell")
        for name in list(agents):
            await self._verify(name)

    async def _verify(self, name: str) -> None:
        await self._written()
        with as_switch_error(f"cannot verify {name}"):
            packets = await verify(self._controller.state, self._service.agents, name)
        self.deployment.verified_packets += packets
        self._log(f"{name}: forwarded all {packets} test packets")

    async def _roll_back(self, begun: list[Step]) -> bool:
        """Return whether every switch has its old pipeline again."""
        all_restored = True
        for step in reversed(begun):
            name = step.switch
            if name not in self._old:
                self._log(f"{name}: had no pipeline to go back to")
                all_restored = False
                continue
            try:
                if self._service.agents[name].loader.pipeline is self._wanted[name]:
                    self._log(f"{name}: rolling back")
                    await self._load(name, self._old[name], self._old_inventory, verified=False)
                elif name in self._controller.state.drained - self._were_drained:
                    await self._undrain(name)
                step.outcome = "rolled back"
            except TreadleError as error:
                self._fail(f"{name} was not rolled back, and may be drained: {error}")
                step.outcome, all_restored = "failed", False
        return all_restored

    async def _written(self) -> None:
        await self._until(self._service.settled, "a switch did not confirm its writes")

    async def _until(self, condition: Callable[[], bool], failure: str) -> None:
        deadline_s = time.monotonic() + self._choices.timeout_s
        while not condition():
            if time.monotonic() > deadline_s:
                raise TreadleError(f"{failure} within {self._choices.timeout_s:g} s")
            await asyncio.sleep(0.02)

    def _fail(self, problem: str) -> None:
        self.deployment.problems.append(problem)
        self._log(problem)

    def _log(self, line: str) -> None:
        log.info("deploy: %s", line)
        self.deployment.log.append(line)


def _with_pipeline_of(inventory: Fabric, name: str, fabric: Fabric) -> Fabric:
    """Return `fabric` with the profile and the pipeline that `inventory` lists for one switch."""
    old, new = listing(fabric, name), listing(inventory, name)
    if (old.profile, old.pipeline) == (new.profile, new.pipeline):
        return fabric
    listed = old.model_copy(update={"profile": new.profile, "pipeline": new.pipeline})
    spec = fabric.spec.model_copy(update={"switches": {**fabric.spec.switches, name: listed}})
    return build_fabric(spec, numbering_of(fabric))
