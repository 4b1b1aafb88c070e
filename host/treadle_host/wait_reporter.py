"""Tells the controller when a rank's program has stood still for a while."""

import threading
from collections.abc import Callable

from treadle_core.waits import WaitReport
from treadle_host.waits import Waits

_LOOK_S = 0.25
_LEAST_PATIENCE_S = 0.5
_REPORTS_PER_SECOND = 500  # for a whole job, whose ranks may all wait for one that is slow
_RUNNING = WaitReport((), {})


def report_waits(
    waits: Waits, world_size: int, send: Callable[[WaitReport], bool], stop: threading.Event
) -> None:
    """Report each long wait once, until `stop`. `send` returns False if it should be repeated.

    A report stays harmless after its wait has ended, since the ranks that met its need have counted
    that call. So it is taken back only after an error, such as a timeout.
    """
    patience_s = max(_LEAST_PATIENCE_S, world_size / _REPORTS_PER_SECOND)
    seen, unchanged_s = None, 0.0
    sent, failed_waits = _RUNNING, 0
    while not stop.wait(_LOOK_S):
        failed_waits_now, report = waits.failed_waits, waits.report()
        unchanged_s = unchanged_s + _LOOK_S if report == seen else 0.0
        seen = report
        if sent != _RUNNING and failed_waits_now != failed_waits:
            sent = _RUNNING if send(_RUNNING) else sent
        elif report and report != sent and unchanged_s >= patience_s and send(report):
            sent, failed_waits = report, failed_waits_now
