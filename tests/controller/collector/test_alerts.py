"""Baselines, alerts, their causes and remedies: whole stories in virtual time, then the rules."""

import numpy as np
import pytest
from pydantic import TypeAdapter

from treadle_controller.collector.alerts import Alerts, Memory
from treadle_controller.collector.causes import why_paused, why_slow
from treadle_controller.collector.metrics import metrics_text
from treadle_controller.collector.views import JobHealth, LinkView, Picture, RankHealth
from treadle_controller.fabric import FabricSpec, build_fabric
from treadle_controller.fabric.telemetry import AlertSettings
from treadle_core.errors import TreadleError
from treadle_host.roce import NicSettings
from treadle_lab.bench.telemetry.udp import UdpFlow
from treadle_lab.sim import Network
from treadle_lab.sim.observer import Observer
from treadle_lab.sim.settings import SwitchSettings
from treadle_lab.sim.traffic import Traffic
from treadle_lab.sim.wires import Faults

US, MS = 1000, 10**6
HOSTS = ("h1", "h3", "h5", "h8")


class Story:
    """A job that computes for 200 us, then all-reduces, on links of 10 Gb/s."""

    def __init__(self, switch=None, **telemetry):
        settings = {"link": {"rate": "10G"}, "telemetry": {"period": "1ms", **telemetry}}
        spec = FabricSpec(generate={"uplink_rate": "40G"}, **settings)
        self.network = Network(build_fabric(spec), settings=switch)
        self.observer = Observer(self.network)
        self.monitor, self.clock = self.observer.monitor, self.network.clock
        self.jobs = self.network.join("train", HOSTS)
        self.observer.follow(self.jobs)
        self.compute_ns = [200 * US] * len(HOSTS)
        self.train(8)

    def train(self, periods):
        """Run for about this many periods."""
        ends_ns, steps = self.clock.now_ns + periods * MS, []

        def rank(job):
            for number in range(10**6):
                if number == len(steps):  # the first to come decides for all
                    steps.append(self.clock.now_ns < ends_ns)
                if not steps[number]:
                    return
                self.clock.run_for(self.compute_ns[job.rank])
                job.all_reduce(np.ones(25_000, np.int32), timeout=1)

        self.clock.gather([lambda job=job: rank(job) for job in self.jobs])

    def incast(self, to, senders, gap_ns=10 * US):
        return [UdpFlow(self.network, host, to, gap_ns, burst=8) for host in senders]

    def active(self):
        return {alert.kind: alert for alert in self.monitor.detector.log.active}


LOSSY = SwitchSettings(pfc=False, buffer=1_000_000)


def test_a_steady_job_raises_nothing_and_shows_its_tree():
    story = Story()
    story.train(20)
    assert story.monitor.alerts == []
    assert all(baseline.value is not None for baseline in story.monitor.detector.baselines())
    picture = story.monitor.picture()
    [job], [tree] = picture.jobs, picture.flows
    assert 80 * US < job.all_reduce_ns < 150 * US  # 100 kB take 80 us
    assert picture.efficiency == pytest.approx(200 * US / (200 * US + job.all_reduce_ns), abs=0.02)
    assert tree.complete
    assert {h.came_from for h in tree.hops} & {h.went_to for h in tree.hops} >= set(HOSTS)


def test_a_straggler_is_named_and_its_alerts_clear_when_it_catches_up():
    story = Story()
    story.compute_ns[2] = 350 * US
    story.train(6)
    assert story.active().keys() == {"all_reduce_time", "efficiency"}
    for alert in story.active().values():
        cause = alert.cause
        assert (cause.kind, cause.job, cause.rank, cause.host) == ("straggler", "train", 2, "h5")
    story.compute_ns[2] = 200 * US
    story.train(6)
    assert (story.active(), len(story.monitor.alerts)) == ({}, 2)


def test_a_rank_that_never_comes_is_named_while_the_others_still_wait():
    story = Story()
    for job in story.jobs[1:]:
        job.aggregation.start(np.ones(25_000, np.int32), timeout=1)
    story.clock.run_for(7 * MS)
    assert story.active()["all_reduce_time"].cause.rank == 0


def test_an_incast_is_named_with_its_link_and_flows_and_another_is_not():
    story = Story(LOSSY)
    story.incast("h8", ("h2", "h4"))
    story.incast("h2", ("h6", "h7"), 7 * US)
    story.train(8)
    cause = story.active()["all_reduce_time"].cause
    assert (cause.kind, cause.link) == ("congestion", ("leaf4:2", "h8:0"))
    assert {flow.source for flow in cause.flows} == {"h2", "h4"}
    assert not story.observer.remedies.log

    picture = story.monitor.picture()
    assert {(f.flow.source, f.flow.destination) for f in picture.isolated} >= {("h2", "h8")}
    [link] = [link for link in picture.links if link.target == "h8:0"]
    assert link.utilisation > 0.9
    assert b'treadle_queue_depth{peer="h8",port="leaf4:2"' in metrics_text(story.monitor)


def test_pauses_are_followed_to_their_root():
    story = Story(SwitchSettings(buffer=1_000_000))
    traffic = Traffic(story.network, NicSettings(algorithm="none", window=0))
    for host in ("h2", "h4", "h6"):
        traffic.send("incast", host, "h7", 10**7)
    story.train(8)
    cause = story.active()["pause_rate"].cause
    assert (cause.kind, cause.link) == ("congestion", ("leaf4:1", "h7:0"))
    assert {flow.source for flow in cause.flows} == {"h2", "h4", "h6"}


def test_a_lossy_link_that_stays_in_use_explains_a_slow_job():
    story = Story(loss={"persistence": "1ms", "avoid": False}, alerts={"deviation": 0.02})
    uplinks = story.network.between("leaf2", "spine1") + story.network.between("leaf2", "spine2")
    wire = max(uplinks, key=lambda each: each.counters.packets)
    wire.set_faults(Faults(loss=0.05))
    story.train(8)
    cause = story.active()["all_reduce_time"].cause
    assert (cause.kind, cause.link) == ("lossy_link", (str(wire.source), str(wire.target)))


def test_limiting_the_flows_ends_the_alert_and_is_logged_and_undone(caplog):
    story = Story(LOSSY, remedies={"allow": ["avoid_link", "limit_flow"], "hold": "20ms"})
    flows = story.incast("h8", ("h2", "h4"))
    story.train(16)
    log = story.observer.remedies.log
    assert [(r.action, r.outcome) for r in log] == [
        ("limit_flow", "applied"),
        ("avoid_link", "refused"),
    ]
    assert "only link of h8" in log[1].detail
    assert "held h" in caplog.text
    picture = story.monitor.picture()
    [uplink] = [link for link in picture.links if link.source == "h2:0"]
    [drop] = [drop for drop in picture.drops if (drop.switch, drop.reason) == ("leaf1", "limited")]
    passed_bps = (uplink.packets_per_s - drop.packets_per_s) * 8000
    assert passed_bps == pytest.approx(2.5e9, rel=0.05)
    assert not [queue for queue in picture.queues if queue.depth > 100_000]

    for flow in flows:
        flow.running = False
    story.train(15)
    assert (log[0].outcome, story.active()) == ("undone", {})
    assert story.network.control.controller.state.watches == ()


def test_a_congested_link_between_switches_can_be_avoided_for_a_time():
    story = Story(LOSSY, remedies={"allow": ["avoid_link"], "hold": "5ms"})
    controller = story.network.control.controller
    link = controller.state.fabric.links_between("leaf1", "spine1")[0]
    slow = story.monitor.detector
    for _ in range(3):
        slow.on_period(Picture(0, 1), [reading(10**6, name="train", ranks=4, size=10**5)], set)
    alert = slow.log.active[0]
    alert.cause.kind, alert.cause.link = "congestion", (str(link.a), str(link.b))
    story.network.control.change(
        lambda _: story.observer.remedies.follow([alert], story.clock.now_ns, 0)
    )
    assert controller.health.links.reason(link) == f"avoided for alert {alert.id}"
    with pytest.raises(TreadleError, match="cut off h1, h2"):
        controller.avoid(controller.state.fabric.links_between("leaf1", "spine2")[0], "both")
    assert controller.state.down == {link}
    story.train(12)
    assert (controller.state.down, story.observer.remedies.log[0].outcome) == (set(), "undone")


def reading(all_reduce_ns, size=1000, name="job", ranks=2):
    each = [RankHealth(rank, f"h{rank}", all_reduce_ns, 10**9) for rank in range(ranks)]
    return JobHealth(name, all_reduce_ns, size, 0.5, each)


def judged(times, memory=None, size=1000, **settings):
    """Return the alerts, and after which of the readings one was open."""
    alerts, states = Alerts(AlertSettings(**settings), memory), ""
    alerts.on_jobs({"job": (1, 2)}, 0)
    for time in times if memory else [100, 100, 900, 100, 100, *times]:
        alerts.on_period(Picture(1, 1), [reading(time, size)], set)
        states += "!" if alerts.log.active else "."
    return alerts, states[-len(times) :]


@pytest.mark.parametrize(
    ("times", "settings", "states"),
    [
        ([109] * 5, {}, "....."),
        ([50] * 5, {}, "....."),
        ([111] * 4, {}, "..!!"),
        ([200, 200, 100] * 3, {}, "........."),
        ([111] * 3 + [107] * 4 + [104] * 3, {}, "..!!!!!!!."),
        ([111] * 3 + [100, 100, 106] * 2, {}, "..!!!!!!!"),
        ([140, 151, 121, 119], {"deviation": 0.5, "clear_at": 0.2, "periods": 1}, ".!!."),
    ],
)
def test_an_alert_needs_its_deviation_for_several_periods_and_clears_well_within_it(
    times, settings, states
):
    assert judged(times, **settings)[1] == states


def test_other_work_gets_a_baseline_of_its_own_and_no_alert():
    alerts, _ = judged([100])
    assert judged([400] * 6 + [500] * 3, alerts.memory, size=4000)[1] == "........!"


def test_alerts_and_baselines_survive_being_saved():
    alerts, _ = judged([120] * 3)
    saved = TypeAdapter(Memory).dump_json(alerts.memory)
    restored, states = judged([120] + [100] * 3, TypeAdapter(Memory).validate_json(saved))
    assert (states, [alert.id for alert in restored.memory.alerts]) == ("!!!.", [1])


def test_recording_afresh_accepts_the_present_as_normal():
    alerts, _ = judged([120] * 3)
    alerts.record_baselines(2)
    assert judged([120] * 9, alerts.memory)[1] == "." * 9


def test_only_the_latest_cleared_alerts_are_kept():
    alerts, _ = judged([200, 100] * 1100, periods=1)
    assert 1000 <= len(alerts.memory.alerts) <= 1001 < alerts.memory.alerts[-1].id


@pytest.mark.parametrize(("late_ns", "kind"), [(US, "unknown"), (100 * US, "straggler")])
def test_jitter_makes_no_rank_a_straggler(late_ns, kind):
    def health(*compute_ns):
        ranks = [RankHealth(rank, HOSTS[rank], MS, each) for rank, each in enumerate(compute_ns)]
        return JobHealth("train", MS, 1000, 0.5, ranks)

    now, normal = health(MS, MS + late_ns, MS), health(MS, MS, MS)
    assert why_slow(Picture(0, 1), now, normal, ()).kind == kind


def test_a_host_that_pauses_its_leaf_is_the_root():
    links = [
        LinkView("leaf1:3", "spine1:1", 1, pauses_per_s=900),
        LinkView("spine1:2", "leaf2:3", 1, pauses_per_s=500),
        LinkView("leaf2:1", "h3:0", 1, pauses_per_s=100, to_host=True),
    ]
    cause = why_paused(Picture(0, 1, links))
    assert (cause.kind, cause.host, cause.link) == ("pausing_host", "h3", ("leaf2:1", "h3:0"))


def test_pauses_that_go_round_in_a_cycle_still_get_an_answer():
    links = [LinkView("a:1", "b:1", 1, pauses_per_s=9), LinkView("b:1", "a:1", 1, pauses_per_s=5)]
    assert why_paused(Picture(0, 1, links)).link == ("b:1", "a:1")
