/*
 * Egress's half of isolation: it watches each port's two queues, and tells ingress of them.
 *
 * It also finds the congesting queue's trend, which tells a root of congestion: a queue that is
 * long because PFC paused it is no root, and nor is one that is already draining.
 */
#ifndef TREADLE_QUEUES_P4
#define TREADLE_QUEUES_P4

#include "packet.p4"

// A packet that waited while its port stood idle was paused. A `gap` of 0 means there is no PFC.
control Pauses(in standard_metadata_t standard, in bit<32> now, in bit<32> gap, in bit<32> memory,
               out bool was_paused) {
    @name(".departure_times") register<bit<32>>(512)  departure_times;
    @name(".pause_ends")      register<bit<32>>(2048) pause_ends;

    apply {
        bit<32> port = (bit<32>)standard.egress_port;
        bit<32> queue = (bit<32>)(standard.egress_port ++ standard.priority[1:0]);
        bit<32> last;
        departure_times.read(last, port);
        departure_times.write(port, now);
        was_paused = false;
        if (gap != 0 && standard.deq_timedelta > gap) {
            if (now - last > gap) {
                pause_ends.write(queue, now + memory);
            }
            bit<32> end;
            pause_ends.read(end, queue);
            was_paused = end - now <= memory;
        }
    }
}

@name(".depth_samples") register<bit<64>>(512) depth_samples;  // when ++ the congesting queue's
@name(".trends")        register<bit<3>>(512)  trends;

// Compares a port's depth with that of one `window` before. Less than `step` is no movement,
// and more than `leap` within the window is a surge.
control Trends(in bit<32> port, in bit<32> now, in bit<32> depth, in bit<32> window,
               in bit<32> step, in bit<32> leap, in bool was_paused, out Trend trend) {
    apply {
        bit<64> sample;
        bit<3> found;
        depth_samples.read(sample, port);
        trends.read(found, port);
        trend = (Trend)found;
        if (was_paused) {
            trend = Trend.NONE;
        } else if (depth == 0) {
            trend = Trend.DRAINING;
        } else if (now - sample[63:32] < window) {
            if (depth <= sample[31:0] + leap) {
                return;
            }
            trend = Trend.SURGING;
        } else if (depth > sample[31:0] + step) {
            trend = Trend.GROWING;
        } else if (sample[31:0] > depth + step) {
            trend = Trend.DRAINING;
        } else {
            trend = Trend.STANDING;
        }
        depth_samples.write(port, now ++ depth);
        trends.write(port, (bit<3>)trend);
    }
}

// A congesting queue is crowded when it is long, or has packets that PFC holds back.
control Crowding(in bit<32> port, in bit<32> now, in bit<32> long_depth, in bit<32> window,
                 out bool is_crowded) {
    apply {
        bit<64> sample;
        bit<3> trend;
        depth_samples.read(sample, port);
        trends.read(trend, port);
        bool is_held = (Trend)trend == Trend.NONE || now - sample[63:32] > window << 1;
        is_crowded = sample[31:0] >= long_depth || (sample[31:0] != 0 && is_held);
    }
}

control Queues(in headers_t hdr, inout metadata_t meta, in standard_metadata_t standard,
               out Trend trend) {
    @name(".told_bars")      register<bit<64>>(512) told_bars;  // when ++ bytes
    @name(".progress_times") register<bit<32>>(512) progress_times;

    bit<8>  ladder = 0;
    bit<19> busy_depth = 0;
    bit<19> filling_depth = 0;
    bit<19> crowded_depth = 0;
    bit<19> patient_depth = 0;
    bit<19> trend_step = 0;
    bit<19> trend_leap = 0;
    bit<32> trend_window = 0;
    bit<32> period = 0;
    bit<32> hold = 0;
    bit<32> pause_gap = 0;
    bit<32> bar = 0;

    @name(".watch_queues")
    action watch_queues(bit<8> ladder_id, bit<19> busy, bit<19> filling, bit<19> crowded,
                        bit<19> patience, bit<19> step, bit<19> leap, bit<32> window_time,
                        bit<32> notice_period, bit<32> hold_time, bit<32> pause_gap_time) {
        ladder = ladder_id;
        busy_depth = busy;
        filling_depth = filling;
        crowded_depth = crowded;
        patient_depth = patience;
        trend_step = step;
        trend_leap = leap;
        trend_window = window_time;
        period = notice_period;
        hold = hold_time;
        pause_gap = pause_gap_time;
    }

    @name(".watched_ports")
    table watched_ports {
        key = { standard.egress_port : exact @name("port"); }
        actions = { watch_queues; @defaultonly NoAction; }
        const default_action = NoAction();
        size = 256;
    }

    @name(".set_bar")
    action set_bar(bit<32> recent_bytes) {
        bar = recent_bytes;
    }

    // The thresholds that follow the load: the longer the data queue, the lower the bar.
    @name(".isolation_bars")
    table isolation_bars {
        key = {
            ladder              : exact @name("ladder");
            standard.deq_qdepth : range @name("depth");
        }
        actions = { set_bar; @defaultonly NoAction; }
        const default_action = NoAction();
        size = 512;
    }

    apply {
        trend = Trend.NONE;
        if (!watched_ports.apply().hit) {
            return;
        }
        bit<32> now = (bit<32>)standard.egress_global_timestamp;
        bit<32> port = (bit<32>)standard.egress_port;
        bit<19> depth = standard.deq_qdepth;
        bool was_paused;
        Pauses.apply(standard, now, pause_gap, hold, was_paused);
        if (!meta.is_flow) {
            return;
        }
        bool may_name_flow = meta.is_messenger && !hdr.ipv4.isValid();
        bool names_flow = false;
        bool notifies = false;
        bit<1> filling = 0;

        if (standard.priority == QUEUE_DATA) {
            if (depth < busy_depth || was_paused) {
                return;
            }
            isolation_bars.apply();
            // A flow that joined a crowded congesting queue would be trapped behind another root's
            // flows, and have its host paused. So it is first marked where it is.
            bool is_crowded;
            Crowding.apply(port, now, (bit<32>)crowded_depth, trend_window, is_crowded);
            if (is_crowded && depth < patient_depth) {
                bool grew = depth > standard.enq_qdepth;
                trend = grew && meta.recent_bytes >= bar ? Trend.GROWING : Trend.NONE;
                return;
            }
            names_flow = may_name_flow && meta.recent_bytes >= bar;
            bit<64> told;
            told_bars.read(told, port);
            if (!names_flow && (told == 0 || bar < told[31:0] || now - told[63:32] >= period)) {
                told_bars.write(port, now ++ bar);
                SET_NOTICE(IsolationKind.LOAD, standard.egress_port, bar, 0);
                notifies = true;
            }
        } else if (standard.priority == QUEUE_CONGESTING) {
            filling = (bit<1>)(depth >= filling_depth);
            names_flow = may_name_flow && depth != 0;
            Trends.apply(port, now, (bit<32>)depth, trend_window, (bit<32>)trend_step,
                         (bit<32>)trend_leap, was_paused, trend);
            bit<32> last;
            progress_times.read(last, port);
            if (!names_flow && now - last >= period) {
                progress_times.write(port, now);
                // While the queue lasts, only flows that have fallen silent are let go.
                SET_NOTICE(IsolationKind.PROGRESS, standard.egress_port,
                           depth == 0 ? meta.stamp : meta.stamp - hold, filling);
                notifies = true;
            }
        }

        if (names_flow) {
            SET_NOTICE(IsolationKind.ISOLATE, standard.ingress_port, meta.flow_hash,
                       meta.in_role == Role.SWITCH ? filling : 0);
        }
        if (names_flow || notifies) {
            clone_preserving_field_list(CloneType.E2E, SESSION_NOTICES, KEEP_NOTICE);
        }
    }
}

#endif
