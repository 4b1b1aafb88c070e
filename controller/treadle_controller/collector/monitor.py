"""The collector's logic, with no socket and no clock, so its process and virtual time share it."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cache

from treadle_controller.collector import picture
from treadle_controller.collector.alerts import Alerts, Memory, cluster_efficiency
from treadle_controller.collector.context import Context
from treadle_controller.collector.faults import dead_rank_fault, lossy_link_fault, lossy_links
from treadle_controller.collector.progress import JobProgress
from treadle_controller.collector.reports import Collector, FlowFilter
from treadle_controller.collector.views import Alert, FlowView, JobHealth, PathView, Picture
from treadle_controller.v1model.counters import Key, Reading, next_reading
from treadle_core.jobs import Job, Progress

# A flow that lasts is reported at least once a period, but only a sample of its packets may count.
_FLOW_PERIODS = 10
_BRANCH_PERIODS = 3
_READING_PERIODS = 3


class Monitor:
    """Takes reports, counters and the ranks' progress, and makes a picture and alerts of them.

    `now_ns` is on the clock that stamps the reports, and `time_s` is the time that people see.
    """

    def __init__(
        self,
        context: Context,
        collector: Collector | None = None,
        memory: Memory | None = None,
        time_s: float = 0,
    ) -> None:
        self.context = context
        self.collector = collector or Collector()
        self.detector = Alerts(context.fabric.spec.telemetry.alerts, memory)
        self._readings: dict[str, Reading] = {}
        self._progress: dict[str, JobProgress] = {}
        self._picture = Picture(time_s, context.period_ns / 1e9)
        self._now_ns = self._most_lost = 0
        self.on_context(context, time_s)

    @property
    def alerts(self) -> list[Alert]:
        """Every alert that is still kept, the newest first."""
        return self.detector.memory.alerts[::-1]

    @property
    def isolated_count(self) -> int:
        """How many flows the last period saw in a congesting queue."""
        return len(self._picture.isolated)

    def most_lost(self) -> int:
        """Return a count of lost reports that never falls, though a late one lowers `lost`."""
        self._most_lost = max(self._most_lost, self.collector.counts.lost)
        return self._most_lost

    def on_context(self, context: Context, time_s: float) -> None:
        """Take the controller's new state. A lossy link or a dead rank raises its alert at once."""
        self.context, self.detector.settings = context, context.fabric.spec.telemetry.alerts
        self.collector.configure(context.fabric.spec.telemetry.other_switches)
        self.collector.set_scopes(context.addresses.scope_by_mac)
        self._readings = {s: r for s, r in self._readings.items() if s in context.fabric.switches}
        self._progress = {j.name: self._progress.get(j.name) or JobProgress() for j in context.jobs}
        self.detector.on_jobs({job.name: job.members for job in context.jobs}, time_s)
        rates, unread = self._rates()
        links = picture.link_views(context, rates, unread)
        self._picture = replace(self._picture, time_s=time_s, links=links, unread=unread)
        faults = [dead_rank_fault(job, death) for job, death in context.deaths.items()] + [
            lossy_link_fault(link, context.lossy, link in context.problems)
            for link in lossy_links(context.fabric, context.lossy)
        ]
        self.detector.log.follow(("lossy_link", "dead_rank"), faults, time_s)
        for name in context.incomplete_jobs:  # a rank that has gone is not a slow one
            self.detector.on_idle(name, time_s)

    def on_counters(self, switch: str, totals: Mapping[Key, int], now_ns: int) -> None:
        """Take a switch's counter values."""
        if switch in self.context.fabric.switches:
            self._readings[switch] = next_reading(self._readings.get(switch), totals, now_ns)

    def on_progress(self, job: str, rank: int, progress: Progress) -> None:
        """Take a rank's cumulative all-reduce counts and times."""
        if job in self._progress:
            self._progress[job].on_progress(rank, progress)

    def end_period(self, now_ns: int, time_s: float) -> None:
        """Make the next picture, and compare it with the baselines."""
        context, self._now_ns = self.context, now_ns
        queued, dropped = self.collector.take_samples()
        rates, unread = self._rates()
        links = picture.link_views(context, rates, unread)
        totals = {key: n for each in self._readings.values() for key, n in each.totals.items()}
        now = self._picture = Picture(
            time_s,
            context.period_ns / 1e9,
            links,
            picture.queue_views(context, queued),
            picture.isolated_flows(context, queued),
            drops=picture.drop_views(context, totals, rates, dropped),
            pauses_per_s=sum(link.pauses_per_s for link in links),
            unread=unread,
        )
        complete = [job for job in context.jobs if job.name not in context.incomplete_jobs]
        readings = [each for job in complete if (each := self._read_job(job, time_s))]
        trees, counted = cache(self._ports_by_job), len(unread) < len(context.fabric.switches)
        self.detector.on_period(now, readings, lambda job: self._ports_of(job, trees()), counted)

    def picture(self, flows: int = 100, queues: int = 100) -> Picture:
        """Return the latest picture, with this many flows, isolated flows and queues at most."""
        shown, count = self._flows(flows, source=None, destination=None, job=None)
        jobs = list(self.detector.latest.values())
        return replace(
            self._picture,
            queues=self._picture.queues[:queues],
            queue_count=len(self._picture.queues),
            isolated=self._picture.isolated[:flows],
            flows=shown,
            flow_count=count,
            jobs=jobs,
            efficiency=cluster_efficiency(jobs),
            reports=self.collector.counts,
        )

    def flows(
        self,
        source: str | None = None,
        destination: str | None = None,
        job: str | None = None,
        limit: int = 100,
    ) -> list[FlowView]:
        """Return the watched flows that match, the slowest first."""
        return self._flows(limit, source, destination, job)[0]

    def paths_after(self, number: int, source: str, destination: str) -> tuple[list[PathView], int]:
        """Return the paths between two NICs since path `number`, and where to go on from."""
        latest = self.collector.count
        paths = self.collector.paths_after(number, self._between(source, destination))
        return [self.context.path_view(path) for path in paths if path.number <= latest], latest

    def _read_job(self, job: Job, time_s: float) -> JobHealth | None:
        context, detector, progress = self.context, self.detector, self._progress[job.name]
        reading, normal = progress.reading(context, job), detector.normal(job.name)
        if normal and not reading:
            reading = progress.stall(context, job, normal, detector.expected_ns(job.name))
        if not reading and progress.is_idle(context, job, detector.step_ns(job.name)):
            detector.on_idle(job.name, time_s)
        return reading

    def _flows(
        self, limit: int, source: str | None, destination: str | None, job: str | None
    ) -> tuple[list[FlowView], int]:
        context, now_ns = self.context, self._now_ns
        sender, receiver = (
            context.fabric.endpoint(name) if name else None for name in (source, destination)
        )
        views = [
            tree
            for tree in self._job_flows()
            if job in (None, tree.flow.job)
            and (not sender or any(hop.came_from == sender.host for hop in tree.hops))
            and (not receiver or any(hop.went_to == receiver.host for hop in tree.hops))
        ]
        count = len(views)
        if job is None:
            wanted = self._between(source, destination) if source or destination else None
            since_ns = now_ns - _FLOW_PERIODS * context.period_ns
            records, matching = self.collector.flows(since_ns, limit, wanted)
            views += [picture.flow_view(context, record, now_ns) for record in records]
            count += matching
        return sorted(views, key=lambda view: view.latency_ns or 0, reverse=True)[:limit], count

    def _between(self, source: str | None, destination: str | None) -> FlowFilter:
        """Any NIC of a bond stands for the whole host, since they share their addresses."""
        context = self.context
        wanted = [context.fabric.endpoint(name) if name else None for name in (source, destination)]
        return lambda flow: all(
            not asked or asked == found or bool(found and found.bond and found.bond == asked.bond)
            for asked, found in zip(wanted, context.addresses.ends_of(flow), strict=True)
        )

    def _job_flows(self) -> list[FlowView]:
        branches = self.collector.branches(self._now_ns - _BRANCH_PERIODS * self.context.period_ns)
        return picture.tree_views(self.context, branches, self._now_ns)

    def _rates(self) -> tuple[dict[Key, float], dict[str, float | None]]:
        """Return the counters' rates, and the switches that have none, as in `Picture.unread`.

        A switch that has answered only once, or no longer answers, has no rates.
        """
        rates: dict[Key, float] = {}
        unread: dict[str, float | None] = dict.fromkeys(self.context.fabric.switches)
        for name, reading in self._readings.items():
            age_ns = max(self._now_ns - reading.time_ns, 0)
            if reading.per_s is None or age_ns > _READING_PERIODS * self.context.period_ns:
                unread[name] = age_ns / 1e9
            else:
                rates |= reading.per_s
                del unread[name]
        return rates, unread

    def _ports_by_job(self) -> Mapping[str | None, set[str]]:
        ports: dict[str | None, set[str]] = defaultdict(set)
        for tree in self._job_flows():
            ports[tree.flow.job] |= {f"{hop.switch}:{hop.egress_port}" for hop in tree.hops}
        return ports

    def _ports_of(self, name: str, trees: Mapping[str | None, set[str]]) -> Collection[str]:
        """Return the ports of a job's hosts and its trees or, if those are unseen, of any tree."""
        fabric = self.context.fabric
        job = next(job for job in self.context.jobs if job.name == name)
        links = [fabric.endpoint_by_id[member].link for member in job.members]
        if name not in trees:
            links += [link for link in fabric.links if link.a.node in fabric.switches]
        return {str(end) for link in links for end in (link.a, link.b)} | trees.get(name, set())
