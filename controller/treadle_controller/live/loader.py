"""Decides which pipeline one switch runs, and loads it."""

from treadle_controller.controller import Controller
from treadle_controller.deploy.dialect import Dialect
from treadle_controller.deploy.pipeline import Pipeline, listed_pipeline
from treadle_controller.live.connection import Connection, Loading, SwitchError, Target
from treadle_core.profiles import Profile
from treadle_core.program import Program


class Loader:
    """A switch that restarts gets the pipeline that it last had."""

    def __init__(self, target: Target, controller: Controller, program: Program) -> None:
        self.target = target
        self.dialect: Dialect | None = None
        """Holds the pipeline, once that is known."""
        self._controller, self._program = controller, program
        self._due = False

    @property
    def profile(self) -> Profile:
        """The profile of the switch's pipeline."""
        if self.dialect:
            return self.dialect.pipeline.profile
        return self.target.profile or self._controller.state.profile

    def use(self, pipeline: Pipeline, *, afresh: bool = False) -> Dialect:
        """Have the switch run `pipeline`. With `afresh`, it is loaded even if it runs already."""
        target = self.target
        self.dialect = Dialect(target.name, pipeline, target.ports, self._controller.schema)
        self._due = afresh
        return self.dialect

    async def prepare(self, connection: Connection) -> tuple[Dialect, bool]:
        """Load the pipeline if the switch lacks it. Return its dialect, and whether it did."""
        running = await connection.cookie()
        dialect = self.dialect or self.use(await self._first(connection, running))
        if not dialect.plain and (problems := self._problems(dialect)):
            raise SwitchError(
                f"{self.target.name} cannot hold its plan: {problems[0]}; "
                "`treadle deploy --dry-run` checks the inventory, and `treadle deploy` loads it"
            )
        if fresh := self._due or running != dialect.pipeline.cookie:
            await connection.push(dialect.pipeline.config)
            self._due = False
        return dialect, fresh

    async def _first(self, connection: Connection, running: int | None) -> Pipeline:
        target, profile = self.target, self.profile
        if running is not None and target.loading is not Loading.ALWAYS:
            return Pipeline(profile, await connection.config())
        if target.loading is Loading.NEVER:
            raise SwitchError(f"{target.name} has no pipeline: `treadle deploy` gives it one")
        return listed_pipeline(profile, target.pipeline, self._program)

    def _problems(self, dialect: Dialect) -> list[str]:
        controller = self._controller
        return dialect.problems(controller.state, controller.plan.entries(self.target.name))
