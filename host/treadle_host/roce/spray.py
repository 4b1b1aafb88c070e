"""The spraying transport's algorithms and limits. See `c/spray/spray.h`."""

from collections.abc import Mapping

from treadle_core.errors import TreadleError
from treadle_host.roce.algorithms import Algorithm

MAX_PATHS = 256
USUAL_PAYLOAD_BYTES = 4096
BYTES_AN_ACK = 16_384

# Windows are in bandwidth-delay products, and delays in round trips, of the fabric's longest path.
NSCC = Algorithm(
    name="nscc",
    source=None,
    parameters={
        "max_window": 1.5,
        "initial_window": 1.5,
        "target_delay": 0.75,
        "resend_pause": 0.5,
    },
)
RCCC = Algorithm(
    name="rccc",
    source=None,
    parameters={"max_window": 1.5, "initial_window": 1, "utilisation": 0.99, "fabric_backoff": 1},
)
ALGORITHMS: Mapping[str, Algorithm] = {each.name: each for each in (NSCC, RCCC)}
"""These are part of the engine, so they have no source of their own."""

_RANGES = {
    "max_window": (0.01, 1000),
    "initial_window": (0, 1000),
    "target_delay": (0.01, 1000),
    "resend_pause": (0, 100),
    "utilisation": (0.01, 2),
    "fabric_backoff": (0, 2),
}


def check_parameters(algorithm: Algorithm) -> None:
    """Refuse a value with which the algorithm could not work."""
    for name, value in algorithm.parameters.items():
        least, most = _RANGES[name]
        if not least <= value <= most:
            raise TreadleError(f"{name} must be from {least:g} to {most:,g}, not {value:g}")
