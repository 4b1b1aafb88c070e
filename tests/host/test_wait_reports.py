"""What it costs a program that its waits are looked at."""

import gc
import threading
import weakref

import numpy as np

from treadle_host.waits import Waits


def test_a_report_does_not_keep_a_finished_calls_array_alive():
    waits, array = Waits("job"), np.zeros(4)
    reporter = threading.Thread(target=waits.report, name="treadle-waits", daemon=True)
    watched = weakref.ref(array)
    gc.disable()
    try:
        with waits.waiting(waits.need("barrier", "collectives", 1), until=array.any):
            reporter.start()
            reporter.join()
        del array
        assert watched() is None
    finally:
        gc.enable()
