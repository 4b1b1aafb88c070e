"""The client of the controller's HTTP API, for the commands and for hosts."""

import os
import ssl
from typing import Any, Self

import httpx

from treadle_core.errors import TreadleError
from treadle_core.paths import home, socket_path


class UnreachableError(TreadleError):
    """The controller did not answer."""


class RefusedError(TreadleError):
    """The controller answered with an error."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Client:
    """Talks to `address`: a URL, or the path of a Unix socket.

    The defaults are TREADLE_CONTROLLER, else the socket in TREADLE_HOME; TREADLE_TOKEN; and, for a
    private certificate authority, TREADLE_CA.
    """

    def __init__(self, address: str | None = None, token: str | None = None) -> None:
        address = address or os.environ.get("TREADLE_CONTROLLER")
        self.address = address or str(socket_path(home(), "api"))
        token = token or os.environ.get("TREADLE_TOKEN")
        remote = self.address.startswith(("http://", "https://"))
        secure = self.address.startswith("https://")
        try:
            trust = secure and ssl.create_default_context(cafile=os.environ.get("TREADLE_CA"))
        except OSError as error:
            raise TreadleError(f"cannot read the certificate in TREADLE_CA: {error}") from None
        self._http = httpx.Client(
            base_url=self.address if remote else "http://treadle",
            transport=httpx.HTTPTransport(uds=None if remote else self.address, verify=trust),
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=120,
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
            answer = self._http.request(method, f"/v1/{path}", json=body, params=query)
        except httpx.TransportError as error:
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
