/*
 * Ingress's half of isolation: which flows go to the congesting queue, and until when.
 *
 * A flow is heavy when its recent bytes reach its port's bar, which egress lowers as the data
 * queue grows. Isolating it writes a stamp, one `hold` ahead, in its two cells; each packet that
 * it then sends keeps them no older than that packet's own stamp.
 *
 *   isolated  =  both cells are later than `left_through`, the port's last PROGRESS
 *
 * So a flow returns to the data queue only when all its isolated packets have left. The cells are
 * a Bloom filter of times: it never refuses a flow, and needs no sweeping. Overfilled, it isolates
 * innocent flows too, and the port tends towards one queue with plain ECN.
 *
 * Times are 32 bits and wrap, so each is compared as a distance from a recent one.
 */
#ifndef TREADLE_ISOLATION_P4
#define TREADLE_ISOLATION_P4

#include "packet.p4"

const bit<32> LONGEST_STAY = 1 << 30;  // in a queue: about a second of nanoseconds

// A count that halves at every epoch: a short flow's size, and a long flow's rate.
control RecentBytes(inout metadata_t meta, in bit<32> length, in bit<32> epoch) {
    @name(".recent_bytes") register<bit<64>>(1 << 15) counts;  // epoch ++ bytes

    apply {
        bit<32> index = (bit<32>)meta.flow_hash[22:8];
        bit<64> count;
        counts.read(count, index);
        bit<32> age = epoch - count[63:32];
        meta.recent_bytes = length + (age < 32 ? count[31:0] >> (bit<8>)age : 0);
        counts.write(index, epoch ++ meta.recent_bytes);
    }
}

// The time, made to rise strictly at each port, so that stamps give the order of its packets.
control Stamp(inout metadata_t meta, in bit<32> port, in bit<32> now) {
    @name(".last_stamps") register<bit<32>>(512) last_stamps;

    apply {
        bit<32> last;
        last_stamps.read(last, port);
        meta.stamp = last - now < 1 << 16 ? last + 1 : now;
        last_stamps.write(port, meta.stamp);
    }
}

// Says whether this cell holds the flow. A cell of 0 has never been written.
control IsolationRow(in bit<16> index, in bit<32> left_through, in bit<32> stamp, in bit<32> hold,
                     in bool isolates, in bool keeps_order, out bool holds) {
    register<bit<32>>(1 << 16) cells;

    apply {
        bit<32> cell;
        cells.read(cell, (bit<32>)index);
        bit<32> horizon = stamp + (hold << 1);
        holds = isolates || (cell != 0 && cell - left_through - 1 < horizon - left_through);
        if (isolates) {
            cells.write((bit<32>)index, (stamp + hold) | 1);
        } else if (holds && keeps_order && cell - left_through < stamp - left_through) {
            cells.write((bit<32>)index, stamp == 0 ? 1 : stamp);
        }
    }
}

// Picks one packet of a flow in each `period`.
control Messenger(inout metadata_t meta, in bit<32> now, in bit<32> period) {
    @name(".messenger_times") register<bit<32>>(1 << 15) times;

    apply {
        bit<32> index = (bit<32>)meta.flow_hash[14:0];
        bit<32> last;
        times.read(last, index);
        meta.is_messenger = last == 0 || now - last >= period;
        if (meta.is_messenger) {
            times.write(index, now);
        }
    }
}

control Isolation(in headers_t hdr, inout metadata_t meta, inout standard_metadata_t standard) {
    @name(".port_bars")     register<bit<64>>(512) bars;      // when it was set ++ bytes
    @name(".port_progress") register<bit<32>>(512) progress;
    @name(".filling_ports") register<bit<1>>(512)  filling_ports;

    @name(".isolated_packets")   counter(512, CounterType.packets) isolated_packets;
    @name(".isolation_requests") counter(512, CounterType.packets) isolation_requests;

    @name(".low_row")  IsolationRow() low_row;
    @name(".high_row") IsolationRow() high_row;

    bit<8>  epoch_bits = 0;
    bit<32> hold = 0;
    bit<32> bar_life = 0;

    @name(".isolate")
    action isolate(bit<8> epoch_log2, bit<32> hold_time, bit<32> bar_time) {
        epoch_bits = epoch_log2;
        hold = hold_time;
        bar_life = bar_time;
    }

    @name(".isolation")
    table isolation {
        actions = { isolate; NoAction; }
        default_action = NoAction();
    }

    apply {
        if (hdr.isolation.isValid()) {
            meta.drop_reason = DropReason.ABSORBED;
        }
        isolation.apply();
        if (hold == 0) {
            return;
        }
        bool is_notice = hdr.isolation.isValid() && standard.instance_type == INSTANCE_RECIRCULATED;
        bit<32> now = is_notice ? meta.notice_time : (bit<32>)standard.ingress_global_timestamp;
        bit<32> port = (bit<32>)standard.egress_spec;
        bit<32> left_through = now;
        bool isolates = false;
        meta.stamp = now;

        if (hdr.isolation.isValid()) {
            port = (bit<32>)hdr.isolation.port[8:0];
            if (hdr.isolation.kind == IsolationKind.LOAD) {
                bars.write(port, now ++ hdr.isolation.value);
                return;
            }
            if (hdr.isolation.kind == IsolationKind.PROGRESS) {
                progress.write(port, hdr.isolation.value);
                filling_ports.write(port, hdr.isolation.filling);
                return;
            }
            meta.flow_hash = hdr.isolation.value;
            isolates = true;
            if (is_notice && hdr.isolation.filling == 1) {
                standard.egress_spec = (port_t)port;
                standard.priority = QUEUE_CONTROL;
                meta.drop_reason = DropReason.NONE;
                isolation_requests.count(port);
            }
        } else {
            RecentBytes.apply(meta, standard.packet_length,
                              (bit<32>)(standard.ingress_global_timestamp >> epoch_bits));
        }

        // A replicated flow has no one port. Egress names it, and its isolation simply runs out.
        bool has_port = hdr.ipv4.isValid();
        if (has_port) {
            bit<64> bar;
            bars.read(bar, port);
            isolates = bar != 0 && now - bar[63:32] < bar_life && meta.recent_bytes >= bar[31:0];
            Stamp.apply(meta, port, now);
            progress.read(left_through, port);
            if (meta.stamp - left_through > LONGEST_STAY) {
                left_through = now - LONGEST_STAY;
                progress.write(port, left_through);
            }
        }

        bool low_holds;
        bool high_holds;
        low_row.apply(meta.flow_hash[15:0], left_through, meta.stamp, hold, isolates, has_port,
                      low_holds);
        high_row.apply(meta.flow_hash[31:16], left_through, meta.stamp, hold, isolates, has_port,
                       high_holds);
        if (!meta.is_flow) {
            return;
        }

        bit<1> filling = 0;
        if (low_holds && high_holds) {
            standard.priority = QUEUE_CONGESTING;
            isolated_packets.count(port);
            if (meta.in_role == Role.SWITCH) {
                filling_ports.read(filling, port);
            }
        }
        if (filling == 1 || !has_port) {
            Messenger.apply(meta, now, hold >> 1);
            if (meta.is_messenger && has_port) {
                SET_NOTICE(IsolationKind.ISOLATE, standard.ingress_port, meta.flow_hash, 1);
                clone_preserving_field_list(CloneType.I2E, SESSION_NOTICES, KEEP_NOTICE);
            }
        }
    }
}

#endif
