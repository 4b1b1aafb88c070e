"""Names the likely cause of a slow job, or of pauses, from one picture of the fabric."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from statistics import median_low

from treadle_controller.collector.views import (
    Cause,
    FlowName,
    JobHealth,
    LinkView,
    Picture,
    QueueView,
)
from treadle_core.units import format_duration, format_names, format_size

_LEAST_SAMPLES = 3  # fewer are a passing burst
_CULPRIT_SHARE = 0.2  # a flow is named if it has this share of the heaviest flow's samples
_LEAST_LATENESS = 0.05  # of a normal all-reduce; less is jitter
_NAMED_IN_SUMMARY = 4


def why_slow(picture: Picture, now: JobHealth, normal: JobHealth, ports: Collection[str]) -> Cause:
    """Explain a job's all-reduce time. `ports` are the egress ports that its packets may use."""
    links = [link for link in picture.links if link.source in ports]
    queues = [queue for queue in picture.queues if queue.source in ports]
    lossy = max(links, key=lambda link: link.loss * (not link.problem), default=None)
    cause = (
        _straggler(now, normal)
        or (_lossy(lossy) if lossy and lossy.loss and not lossy.problem else None)
        or _root_of_pauses(picture, links)
        or _congestion(queues, now.name)
        or _routed_around(picture.links)
        or _unexplained(links)
    )
    cause.job = now.name
    return cause


def why_paused(picture: Picture) -> Cause:
    """Explain the fabric's pauses."""
    return _root_of_pauses(picture, picture.links) or Cause("unknown", "no link is paused now")


def lossy_link(source: str, target: str, loss: float) -> Cause:
    """Name one direction of a link between switches."""
    summary = f"the link {source} > {target} silently loses {loss:.2%} of its packets"
    return Cause("lossy_link", summary, (source, target))


def lossy_host_link(nic: str, port: str, loss: float) -> Cause:
    """Name a host's link. A probe goes there and back, so the direction is unknown."""
    summary = f"{loss:.0%} of the probes on the link {nic} - {port} do not come back"
    return Cause("lossy_link", summary, (nic, port), host=_node(nic))


def _lossy(link: LinkView) -> Cause:
    if link.to_host:
        return lossy_host_link(link.target, link.source, link.loss)
    name = lossy_host_link if link.from_host else lossy_link
    return name(link.source, link.target, link.loss)


def _unexplained(links: Collection[LinkView]) -> Cause:
    """Say that no cause was found, and name the links whose loss or load was not measured."""
    unknown = [link for link in links if not (link.loss_known and link.load_known)]
    if not unknown:
        return Cause(
            "unknown", "no rank is late, and none of its links is lossy, paused or congested"
        )
    nodes = sorted({_node(link.target if link.to_host else link.source) for link in unknown})
    summary = f"no rank is late, but loss on the links of {format_names(nodes)} is unknown"
    return Cause("unknown", summary)


def _straggler(now: JobHealth, normal: JobHealth) -> Cause | None:
    """Name the rank whose compute time has grown by more than the others', so that they wait."""
    growth_ns = [a.compute_ns - b.compute_ns for a, b in zip(now.ranks, normal.ranks, strict=True)]
    late_ns = max(growth_ns) - median_low(growth_ns)
    slowdown_ns = now.all_reduce_ns - normal.all_reduce_ns
    if late_ns <= max(slowdown_ns / 2, _LEAST_LATENESS * normal.all_reduce_ns):
        return None
    rank = now.ranks[growth_ns.index(max(growth_ns))]
    summary = (
        f"rank {rank.rank} on {rank.host} comes to each all-reduce "
        f"{format_duration(late_ns)} later than the others"
    )
    return Cause("straggler", summary, rank=rank.rank, host=rank.host)


def _root_of_pauses(picture: Picture, links: Iterable[LinkView]) -> Cause | None:
    """Follow pauses downstream, to the queue that is long though unpaused, or to a host."""
    link = max(links, key=lambda link: link.pauses_per_s, default=None)
    passed: set[str] = set()
    while link and link.pauses_per_s:
        passed.add(link.source)
        node = _node(link.target)
        onward = [each for each in picture.links if _node(each.source) == node]
        if link.to_host:
            summary = f"{node} pauses {link.source} {link.pauses_per_s:,.0f} times a second"
            return Cause("pausing_host", summary, (link.source, link.target), host=node)
        paused = [each for each in onward if each.pauses_per_s and each.source not in passed]
        queues = [each for each in picture.queues if _node(each.source) == node]
        held = {each.source for each in onward if each.pauses_per_s}
        if queues and queues[0].source not in held and (root := _congestion(queues[:1], None)):
            return root
        deepest = [each for each in paused if queues and each.source == queues[0].source]
        if not (
            further := max(deepest or paused, key=lambda each: each.pauses_per_s, default=None)
        ):
            summary = f"{node} pauses the link {link.source} > {link.target}"
            return Cause("congestion", summary, (link.source, link.target))
        link = further
    return None


def _congestion(queues: Sequence[QueueView], job: str | None) -> Cause | None:
    """Name the port where flows other than `job`'s own cause the longest wait.

    If some switch does not report waits, the queues are compared by their depths.
    """
    queues_seen = [queue for queue in queues if queue.samples >= _LEAST_SAMPLES]
    are_timed = all(queue.latency_ns is not None for queue in queues_seen)
    culprits: dict[str, Counter[FlowName]] = defaultdict(Counter)
    scores: Counter[str] = Counter()
    for queue in queues_seen:
        length = queue.latency_ns if are_timed else queue.depth
        for each in (each for each in queue.flows if job is None or each.flow.job != job):
            samples = round(each.share * queue.samples)
            culprits[queue.source][each.flow] += samples
            scores[queue.source] += samples * (length or 1)
    if not scores:
        return None
    [(port, _)] = scores.most_common(1)
    queue = next(each for each in queues if each.source == port)
    ranked = culprits[port].most_common()
    flows = [flow for flow, samples in ranked if samples >= _CULPRIT_SHARE * ranked[0][1]]
    named = format_names([flow.label for flow in flows], _NAMED_IN_SUMMARY)
    depth = format_size(queue.depth) if queue.unit == "bytes" else f"{queue.depth} packets"
    summary = (
        f"congestion on the link {queue.source} > {queue.target}: a queue of {depth} from {named}"
    )
    return Cause("congestion", summary, (queue.source, queue.target), flows)


def _routed_around(links: Iterable[LinkView]) -> Cause | None:
    link = max((each for each in links if each.problem), key=lambda each: each.loss, default=None)
    if not link:
        return None
    summary = f"the link {link.source} - {link.target} is out of use: {link.problem}"
    return _lossy(link) if link.loss else Cause("dead_link", summary, (link.source, link.target))


def _node(port: str) -> str:
    return port.partition(":")[0]
