"""The controller's state as JSON documents, which any store can hold.

version     the format of these documents
fabric      the fabric in force with its numbering, and a digest of the file that was served
links       the links that are down, and the drained switches
epoch       the last epoch given to any job
jobs/NAME   a job's roster
"""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from pydantic import TypeAdapter, ValidationError

from treadle_controller.controller import Controller
from treadle_controller.fabric import Fabric, FabricSpec, Link, build_fabric
from treadle_controller.fabric.numbering import Numbering, numbering_of
from treadle_controller.jobs import Roster
from treadle_controller.schema import Schema
from treadle_controller.state import Mechanism, State
from treadle_controller.store import Store, StoreError
from treadle_core.profiles import Profile

FORMAT_VERSION = 1


@dataclass(frozen=True)
class _SavedFabric:
    spec: FabricSpec
    numbering: Numbering
    served: str


@dataclass(frozen=True)
class _SavedLinks:
    down: tuple[Link, ...] = ()
    drained: tuple[str, ...] = ()


_FABRIC, _LINKS, _ROSTER = TypeAdapter(_SavedFabric), TypeAdapter(_SavedLinks), TypeAdapter(Roster)


class Snapshots:
    """Restores a controller from a store, and saves what has changed since."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._saved: dict[str, object] = {}
        self._served = ""

    def restore(
        self,
        served: Fabric,
        profile: Profile,
        schema: Schema,
        mechanisms: Sequence[Mechanism],
        now_ns: int,
    ) -> Controller:
        """Return the controller as it was saved. An edited fabric file overrides the saved one."""
        documents = self.store.load()
        if (version := int(documents.get("version", FORMAT_VERSION))) > FORMAT_VERSION:
            raise StoreError(f"the saved state has format {version}: it needs a newer Treadle")
        self._saved = dict.fromkeys(documents)
        self._served = hashlib.sha256(_dump(served.spec).encode()).hexdigest()
        try:
            fabric = self._fabric(served, documents.get("fabric"))
            links = _LINKS.validate_json(documents.get("links", "{}"))
            rosters = [
                _ROSTER.validate_json(v) for k, v in documents.items() if k.startswith("jobs/")
            ]
        except ValidationError as error:
            raise StoreError(f"the saved state is damaged: {error}") from None
        down = frozenset(links.down) & set(fabric.links)
        state = State(fabric, profile, down, frozenset(links.drained) & set(fabric.switches))
        epoch = int(documents.get("epoch", 0))
        return Controller(state, schema, mechanisms, rosters=rosters, epoch=epoch, now_ns=now_ns)

    def saver(self, controller: Controller) -> Callable[[], None]:
        """Take the state as it is now, and return a function that saves it from another thread."""
        state = controller.state
        present: dict[str, object] = {
            "version": FORMAT_VERSION,
            "epoch": controller.epoch,
            "fabric": state.fabric,
            "links": _SavedLinks(tuple(sorted(state.down)), tuple(sorted(state.drained))),
            **{f"jobs/{name}": roster for name, roster in controller.rosters.items()},
        }

        def save() -> None:
            changed = {k: self._encode(v) for k, v in present.items() if self._saved.get(k) != v}
            if changes := changed | dict.fromkeys(self._saved.keys() - present.keys()):
                self.store.commit(changes)
            self._saved = present

        return save

    def _fabric(self, served: Fabric, document: str | None) -> Fabric:
        if not document:
            return served
        saved = _FABRIC.validate_json(document)
        spec = saved.spec if saved.served == self._served else served.spec
        return replace(build_fabric(spec, saved.numbering), notes=served.notes)

    def _encode(self, value: object) -> str:
        if isinstance(value, Fabric):
            saved = _SavedFabric(value.spec, numbering_of(value), self._served)
            return _FABRIC.dump_json(saved, exclude_unset=True).decode()
        if isinstance(value, _SavedLinks):
            return _LINKS.dump_json(value).decode()
        if isinstance(value, Roster):
            return _ROSTER.dump_json(value).decode()
        return json.dumps(value)


def _dump(spec: FabricSpec) -> str:
    return spec.model_dump_json(exclude_defaults=True)
