"""Prometheus metrics. The only labels are switch names and stages, so their number is bounded."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from treadle_controller.live.service import Service


def metrics_text(service: Service) -> bytes:
    """Return the metrics in Prometheus's text format."""
    present = CollectorRegistry()
    present.register(_Present(service))
    return generate_latest(service.metrics) + generate_latest(present)


class _Present(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        service, state = self._service, self._service.controller.state
        synced = GaugeMetricFamily("treadle_switch_up", "1 if it holds the plan", labels=["switch"])
        written = CounterMetricFamily(
            "treadle_updates", "P4Runtime updates sent", labels=["switch"]
        )
        for name, agent in service.agents.items():
            synced.add_metric([name], agent.problem is None)
            written.add_metric([name], agent.updates_written)
        yield synced
        yield written
        yield GaugeMetricFamily("treadle_links_down", "Links routed around", len(state.down))
        yield GaugeMetricFamily("treadle_switches_drained", "Drained switches", len(state.drained))
        yield GaugeMetricFamily("treadle_jobs", "Jobs whose ranks have all joined", len(state.jobs))
        yield CounterMetricFamily("treadle_paths", "Packets traced", service.collector.count)
        yield CounterMetricFamily(
            "treadle_malformed_reports",
            "Reports that could not be read",
            service.collector.malformed,
        )
