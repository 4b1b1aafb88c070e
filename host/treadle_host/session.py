"""A rank's tie to the controller: joining, keeping the lease, and hearing of new epochs."""

import secrets
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Protocol

from pydantic import TypeAdapter

from treadle_core.client import Client, RefusedError, UnreachableError
from treadle_core.errors import TreadleError
from treadle_core.jobs import Membership, Progress
from treadle_core.routes import job_route
from treadle_core.settings import setting
from treadle_host.driver import Driver, SocketDriver
from treadle_host.interfaces import interfaces_by_mac

_POLL_S = 5.0
_RETRY_S = 0.2
_LEAST_POLL_S, _POLLS_A_SECOND = 1.0, 50  # for a whole job, which reports its progress with them
_MEMBERSHIP = TypeAdapter(Membership)


class Session(Protocol):
    """What a job needs of its controller and its NIC. Virtual time provides one too."""

    @property
    def membership(self) -> Membership:
        """The latest. Raises TreadleError once this process has lost its rank."""

    def open_driver(self, engine_address: int) -> Driver:
        """Start a `struct engine` on this rank's NIC. A new membership is news on its driver."""

    def listen(self, listener: Callable[[Membership], None]) -> None:
        """Have `listener` called, on any thread, with each new membership."""

    def renew(self, epoch: int) -> None:
        """Ask for an epoch beyond `epoch`, and return without waiting for it."""

    def close(self) -> None:
        """Give up the rank."""


class LiveSession:
    """A session over the HTTP API. A job carries on while the controller is away."""

    def __init__(
        self,
        name: str,
        rank: int,
        world_size: int,
        *,
        options: Mapping[str, int],
        timeout_s: float,
        interface: str | None = None,
        controller: str | None = None,
    ) -> None:
        self._path = f"{job_route(name)}/ranks/{rank}"
        interfaces = interfaces_by_mac(interface or setting("TREADLE_INTERFACE"))
        self.progress: Callable[[], Progress] = Progress
        """Tells what to report with each renewal of the lease."""
        self._poll_s = min(max(world_size / _POLLS_A_SECOND, _LEAST_POLL_S), _POLL_S)
        self._client = Client(controller)
        self._ticket = secrets.token_hex(8)
        self._listeners: list[Callable[[Membership], None]] = []
        self._drivers: list[Driver] = []
        self._failure: TreadleError | None = None
        self._closed, self._left = threading.Event(), threading.Event()
        request = {"world_size": world_size, "macs": list(interfaces), "options": dict(options)}
        try:
            self._call("PUT", request)
            self._membership = self._wait_for_the_others(name, timeout_s)
        except BaseException:
            self.close()
            raise
        self._interface = interfaces[self._membership.mac]
        threading.Thread(target=self._keep_lease, name="treadle-lease", daemon=True).start()

    @property
    def membership(self) -> Membership:
        if self._failure:
            raise self._failure
        return self._membership

    def open_driver(self, engine_address: int) -> Driver:
        self._drivers.append(SocketDriver(engine_address, self._interface))
        return self._drivers[-1]

    def listen(self, listener: Callable[[Membership], None]) -> None:
        self._listeners.append(listener)

    def renew(self, epoch: int) -> None:
        def ask() -> None:
            with suppress(TreadleError):  # whoever needs the epoch times out, and asks again
                self._client.request(
                    "POST", f"{self._path}/epoch", ticket=self._ticket, after=epoch
                )

        threading.Thread(target=ask, name="treadle-renew", daemon=True).start()

    def close(self) -> None:
        if not self._closed.is_set():
            self._closed.set()
            for driver in self._drivers:
                driver.close()
            with suppress(TreadleError):  # then the lease runs out instead
                self._call("DELETE")
            self._left.set()

    def _call(self, method: str, body: object = None, **query: Any) -> Any:
        return self._client.request(method, self._path, body, ticket=self._ticket, **query)

    def _wait_for_the_others(self, name: str, timeout_s: float) -> Membership:
        deadline = time.monotonic() + timeout_s
        while True:
            left_s = max(0, deadline - time.monotonic())
            try:
                answer = self._call("GET", wait_s=min(left_s, _POLL_S))
            except UnreachableError:
                if not left_s:
                    raise
                time.sleep(_RETRY_S)
                continue
            if answer["membership"]:
                return _MEMBERSHIP.validate_python(answer["membership"])
            if not left_s:
                missing = ", ".join(map(str, answer["missing"]))
                cause = (
                    f"no process has joined as rank {missing}" if missing else "a switch is slow"
                )
                raise TreadleError(f"job {name} did not start within {timeout_s:g} s: {cause}")

    def _keep_lease(self) -> None:
        while not (self._closed.is_set() or self._failure):
            try:
                epoch, progress = self._membership.job.epoch, self.progress()._asdict()
                answer = self._call("GET", after=epoch, wait_s=self._poll_s, **progress)
            except (UnreachableError, RefusedError) as error:
                if not isinstance(error, RefusedError) or error.status >= 500:
                    self._closed.wait(_RETRY_S)
                    continue
                self._failure, answer = error, {"membership": None}
            if self._closed.is_set():
                break
            if answer["membership"]:
                self._membership = _MEMBERSHIP.validate_python(answer["membership"])
                for listener in self._listeners:
                    listener(self._membership)
            for driver in self._drivers:
                driver.notify()
        self._left.wait()  # `close` still needs the client
        self._client.close()
