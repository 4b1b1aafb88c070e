/*
 * Egress's half of isolation: it watches each port's two queues, and tells ingress of them.
 *
 * It also says whether a port is a root of congestion. A queue that is long because PFC paused it
 * is no root, and nor is one that is already draining.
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

control Queues(in headers_t hdr, inout metadata_t meta, in standard_metadata_t standard,
               out bool at_root) {
    @name(".told_bars")      register<bit<64>>(512) told_bars;  // when ++ bytes
    @name(".depth_samples")  register<bit<64>>(512) samples;    // when ++ the congesting queue's
    @name(".draining_ports") register<bit<1>>(512)  draining_ports;

    bit<8>  ladder = 0;
    bit<19> busy_depth = 0;
    bit<19> filling_depth = 0;
    bit<19> draining_fall = 0;
    bit<32> period = 0;
    bit<32> linger = 0;
    bit<32> pause_gap = 0;
    bit<32> pause_memory = 0;
    bit<32> bar = 0;

    @name(".watch_queues")
    action watch_queues(bit<8> ladder_id, bit<19> busy, bit<19> filling, bit<19> draining,
                        bit<32> notice_period, bit<32> hold_time, bit<32> pause_gap_time,
                        bit<32> pause_memory_time) {
        ladder = ladder_id;
        busy_depth = busy;
        filling_depth = filling;
        draining_fall = draining;
        period = notice_period;
        linger = hold_time;
        pause_gap = pause_gap_time;
        pause_memory = pause_memory_time;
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
        at_root = false;
        if (!watched_ports.apply().hit) {
            return;
        }
        bit<32> now = (bit<32>)standard.egress_global_timestamp;
        bit<32> port = (bit<32>)standard.egress_port;
        bit<19> depth = standard.deq_qdepth;
        bool was_paused;
        Pauses.apply(standard, now, pause_gap, pause_memory, was_paused);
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
            bit<64> sample;
            bit<1> draining;
            samples.read(sample, port);
            draining_ports.read(draining, port);
            if (!names_flow && now - sample[63:32] >= period) {
                draining = (bit<1>)((bit<32>)depth + (bit<32>)draining_fall < sample[31:0]);
                samples.write(port, now ++ (bit<32>)depth);
                draining_ports.write(port, draining);
                // While the queue lasts, only flows that have fallen silent are let go.
                SET_NOTICE(IsolationKind.PROGRESS, standard.egress_port,
                           depth == 0 ? meta.stamp : meta.stamp - linger, filling);
                notifies = true;
            }
            at_root = !was_paused && draining == 0;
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
