"""How fast the collector reads reports, and how soon a lossy link is found."""

from collections.abc import Callable, Mapping

from treadle_lab.bench import Result
from treadle_lab.bench.telemetry import grey, reports

PARTS: Mapping[str, Callable[[], Result]] = {
    "reports": reports.run,
    "grey": grey.in_virtual_time,
    "healthy": grey.healthy,
    "lab": grey.in_lab,
}
