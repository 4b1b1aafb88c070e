/*
 * What a switch asks of its upstream neighbour about an isolated flow: to isolate it too, and to
 * slow its sender. congestion.p4 has the overview.
 *
 * A sender is slowed for one of two reasons:
 *   - Its queue IS_SURGING: an incast is arriving, and must be stopped before it fills the buffers.
 *   - Its own backlog in the queue is over a limit. A NIC with a window never reaches the limit, so
 *     this is in effect a window for the NICs that have none. It keeps PFC (priority flow control)
 *     from pausing their hosts.
 *
 * A request to slow a sender goes up one hop with each packet of the flow. So a flow that has
 * already stopped is not slowed again, however long its backlog takes to drain.
 *
 * Backlog is counted in rounds. A port's round ends when the packets that were waiting at its start
 * have left, so all that a flow has added during a round is still in the queue. If PFC pauses the
 * queue, egress falls silent and the round simply goes on.
 */
#ifndef TREADLE_REQUESTS_P4
#define TREADLE_REQUESTS_P4

#include "packet.p4"

// A flow causes at most one request in each slot of time. A slot's length is a power of two. While
// the queue is moving, only a long slot counts for a backlog, so that each cut shows its effect
// before the next.
struct request_limits_t {
    bit<32> slot;
    bit<32> long_slot;
    bit<32> backlog;
}

@name(".round_starts") register<bit<32>>(512) round_starts;

// By a flow's hash: when its last packet came, and when a downstream switch's request to slow its
// sender expires.
@name(".packet_times")  register<bit<32>>(1 << 15) packet_times;
@name(".slow_requests") register<bit<32>>(1 << 15) slow_requests;

// Starts a new round if the port's congesting queue has drained past the start of the last.
control EndRound(in bit<32> port, in bit<32> now, in bit<32> drained_to) {
    apply {
        bit<32> start;
        round_starts.read(start, port);
        if (now - start >= now - drained_to) {
            round_starts.write(port, now);
        }
    }
}

control Backlog(in metadata_t meta, in standard_metadata_t standard, out bit<32> bytes) {
    @name(".backlogs") register<bit<64>>(1 << 15) backlogs;  // the round's start ++ bytes

    apply {
        bit<32> index = (bit<32>)meta.flow_hash[22:8];
        bit<32> round;
        round_starts.read(round, (bit<32>)standard.egress_spec);
        bit<64> backlog;
        backlogs.read(backlog, index);
        bytes = standard.packet_length + (backlog[63:32] == round ? backlog[31:0] : 0);
        backlogs.write(index, round ++ bytes);
    }
}

// Returns the bits of the clock that have changed since the flow's last packet. The packet is the
// flow's first in a slot if they are at least the slot's length.
control ClockChange(in metadata_t meta, in bit<32> now, out bit<32> change) {
    apply {
        packet_times.read(change, (bit<32>)meta.flow_hash[14:0]);
        packet_times.write((bit<32>)meta.flow_hash[14:0], now);
        change = change ^ now;
    }
}

// Applied to a packet that enters a congesting queue with these `flags`.
control Requests(inout metadata_t meta, in standard_metadata_t standard, in bit<8> flags,
                 in request_limits_t limits, in bit<32> now, in bit<32> request_life) {
    apply {
        bit<32> backlog;
        bit<32> change;
        Backlog.apply(meta, standard, backlog);
        ClockChange.apply(meta, now, change);
        if (change < limits.slot) {
            return;
        }
        bool is_due = flags & IS_MOVING == 0 || change >= limits.long_slot;
        bool slows = flags & IS_SURGING != 0
            || (backlog >= limits.backlog && is_due && flags & IS_DRAINING == 0);

        bit<32> index = (bit<32>)meta.flow_hash[14:0];
        bit<32> expiry;
        slow_requests.read(expiry, index);
        if (expiry != 0) {
            slow_requests.write(index, 0);
            slows = slows || expiry - now <= request_life;
        }

        // Once upstream isolates the flow too, PFC pauses its congesting queue, not its data queue.
        bool isolates = flags & IS_LONG != 0 && !meta.came_isolated;
        if (meta.in_role == Role.SWITCH && (slows || isolates)) {
            SET_NOTICE(IsolationKind.ISOLATE, standard.ingress_port, meta.flow_hash,
                       slows ? SLOWS_SENDER : IS_LONG);
        } else if (meta.in_role == Role.HOST && slows && meta.is_roce) {
            SET_NOTICE(IsolationKind.SLOW_SENDER, standard.ingress_port, 0, SLOWS_SENDER);
        } else {
            return;
        }
        clone_preserving_field_list(CloneType.I2E, SESSION_NOTICES, KEEP_NOTICE);
    }
}

#endif
