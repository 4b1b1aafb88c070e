"""The client of the controller's HTTP API, for the commands and for hosts."""

import os
import ssl
from contextlib import suppress
from typing import Any, Self

import httpx

from treadle_core.errors import TreadleError
from treadle_core.paths import home, socket_path
from treadle_core.settings import setting


class UnreachableError(TreadleError):
    """The controller did not answer."""


class RefusedError(TreadleError):
    """The controller answered with an error."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Client:
    """Talks to `address`: a URL, the path of a Unix socket, or replicas' URLs joined by commas.

    The defaults are TREADLE_CONTROLLER, else the socket in TREADLE_HOME; TREADLE_TOKEN; and, for a
    private certificate authority, TREADLE_CA. `treadle host setup` can leave all three in a file.
    """

    def __init__(
        self, address: str | None = None, token: str | None = None, ca: str | None = None
    ) -> None:
        lookup = os.environ.get if address else setting
        address = address or setting("TREADLE_CONTROLLER")
        self.is_local = not address
        """Whether it falls back on the socket in TREADLE_HOME."""
        self.address = address or str(socket_path(home(), "api"))
        token = token or lookup("TREADLE_TOKEN")
        remote = self.address.startswith(("http://", "https://"))
        self._bases = self.address.split(",") if remote else ["http://treadle"]
        secure = any(base.startswith("https://") for base in self._bases)
        try:
            trust = secure and ssl.create_default_context(cafile=ca or lookup("TREADLE_CA"))
        except OSError as error:
            raise TreadleError(f"cannot read the certificate in TREADLE_CA: {error}") from None
        self._http = httpx.Client(
            transport=httpx.HTTPTransport(uds=None if remote else self.address, verify=trust),
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=httpx.Timeout(120, connect=2),
            trust_env=False,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connections."""
        self._http.close()

    def get(self, path: str, **query: Any) -> Any:
        """Return the JSON at `/v1/PATH`."""
        return self.request("GET", path, **query)

    def request(self, method: str, path: str, body: object = None, **query: Any) -> Any:
        """Send a request, and return its answer's JSON. A query value of None is left out."""
        query = {key: value for key, value in query.items() if value is not None}
        try:
            answer = self._send(method, path, json=body, params=query)
        except (httpx.TransportError, httpx.InvalidURL) as error:
            raise UnreachableError(
                f"no controller answers at {self.address} ({error}): start one with "
                "`treadle lab up` or `treadle serve`, or set TREADLE_CONTROLLER"
            ) from None
        if answer.is_success:
            return answer.json()
        try:
            message = str(answer.json()["detail"])
        except (ValueError, KeyError, TypeError):
            message = f"{self.address} answered {answer.status_code}: {answer.text[:200]}"
        raise RefusedError(answer.status_code, message)

    def _send(self, method: str, path: str, **parts: Any) -> httpx.Response:
        """Only the leader listens, so try each replica, starting with the last that answered."""
        *others, last = bases = self._bases
        for index, base in enumerate(others):
            with suppress(httpx.ConnectError, httpx.ConnectTimeout):
                return self._http.request(method, f"{base.rstrip('/')}/v1/{path}", **parts)
            self._bases = bases[index + 1 :] + bases[: index + 1]
        return self._http.request(method, f"{last.rstrip('/')}/v1/{path}", **parts)
