"""Returns each row to its token's source, which adds them as a single process would."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from treadle_host.aggregation.numbers import narrow, widen
from treadle_host.experts.exchange import Exchange
from treadle_host.experts.routes import NO_EXPERT, Routes, ranks_in


def send_home(exchange: Exchange, routes: Routes, rows: NDArray[Any]) -> NDArray[Any]:
    """Return the row for each of this rank's tokens and choices, or zeros if it chose no expert."""
    with exchange.comparing_calls():
        # Each rank starts with the one after it, so that not all send to one source at once.
        for source in sorted(routes.received, key=lambda each: (each <= exchange.rank, each)):
            exchange.send(rows[routes.received[source].all_rows()], [source])
    results = np.zeros((*routes.owners.shape, rows.shape[1]), rows.dtype)
    for rank, back in exchange.receive(ranks_in(routes.owners), rows.dtype).items():
        results[routes.owners == rank] = back.reshape(-1, rows.shape[1])
    return results


def sum_by_unicast(
    exchange: Exchange, routes: Routes, rows: NDArray[Any], weights: NDArray[Any]
) -> NDArray[Any]:
    """Return this rank's tokens' weighted sums, added in the order of their choices."""
    results = send_home(exchange, routes, rows)
    wide = np.result_type(widen(rows[:0]), widen(weights), np.float32)
    gates = np.where(routes.owners == NO_EXPERT, 0, widen(weights).astype(wide))
    total = np.zeros((len(gates), rows.shape[1]), wide)
    for choice in range(gates.shape[1]):
        total += gates[:, choice, None] * widen(results[:, choice]).astype(wide)
    return total if rows.dtype.kind in "biu" else narrow(total, rows.dtype)
