/*
 * The ingress half of congestion isolation: decides which flows go to the congesting queue, and
 * when they return. ../v1model/isolation.p4 explains the algorithm: each port's threshold (the
 * bar), the Bloom filter of times, and the stamps.
 */
#ifndef TREADLE_TNA_ISOLATION_P4
#define TREADLE_TNA_ISOLATION_P4

#include "byte_counts.p4"
#include "isolation_messages.p4"
#include "packet.p4"
#include "port_state.p4"

// One row of the Bloom filter. It returns the flow's cell if that is later than `drained_to`, and
// otherwise 0.
control IsolationRow(in bit<16> index, in Task task, in ticks_t drained_to,
                     in isolation_times_t times, out ticks_t cell) {
    Register<ticks_t, bit<16>>(1 << 16) cells;
    RegisterAction<ticks_t, bit<16>, ticks_t>(cells) write = {
        void apply(inout ticks_t held, out ticks_t after) { held = times.cell_time; after = held; }
    };
    RegisterAction<ticks_t, bit<16>, ticks_t>(cells) keep_order = {
        void apply(inout ticks_t held, out ticks_t before) {
            before = 0;
            if (IS_AFTER(held, drained_to)) {
                before = held;
                if (IS_AFTER(times.cell_time, held)) {
                    held = times.cell_time;
                }
            }
        }
    };

    @hidden action hold() { cell = write.execute(index); }
    @hidden action look() { cell = keep_order.execute(index); }

    @hidden table uses {
        key = { task : ternary; }
        actions = { hold; look; @defaultonly NoAction; }
        const default_action = NoAction();
        const entries = {
            Task.ISOLATE:  hold();
            Task.CLASSIFY: look();
        }
    }

    apply { uses.apply(); }
}

// Chooses the packet's queue. It returns the `flags` of the port's congesting queue, and the flow's
// `backlog` in it.
control Isolation(inout ingress_headers_t hdr, in ingress_metadata_t meta, inout Task task,
                  inout isolation_times_t times, in bit<32> length, out bit<8> flags,
                  out bit<32> backlog) {
    @name(".isolated_packets")
    Counter<bit<64>, number_t>(512, CounterType_t.PACKETS) isolated_packets;

    IsolationRow() low_row;
    IsolationRow() high_row;
    ByteCount()    backlogs;
    bit<8>  is_heavy;
    bit<1>  reaches_first_bar;
    bit<1>  is_in_slot;
    ticks_t drained_to;
    ticks_t round;
    ticks_t low_cell;
    ticks_t high_cell;

    @name(".reach_first_bar")
    action reach_first_bar(bit<1> in_slot) {
        reaches_first_bar = 1;
        is_in_slot = in_slot;
    }

    @name(".first_bar")
    table first_bar {
        key = {
            hdr.flow.recent_bytes : ternary @name("recent_bytes");
            hdr.flow.stamp        : ternary @name("time");
        }
        actions = { reach_first_bar; @defaultonly NoAction; }
        const default_action = NoAction();
        size = 64;
    }

    @hidden action renew() {
        times.cell_time = times.held_until;
    }

    @hidden action isolate() {
        renew();
        task = Task.ISOLATE;
    }

    // While the congesting queue has a backlog, only a flow that stops sending is released.
    @hidden table verdicts {
        key = {
            task              : ternary;
            is_heavy          : ternary;
            reaches_first_bar : ternary;
            is_in_slot        : ternary;
            flags             : ternary;
        }
        actions = { isolate; renew; @defaultonly NoAction; }
        const default_action = NoAction();
        const entries = {
            (Task.ISOLATE, _, _, _, _):                 isolate();
            (Task.CLASSIFY, 1, _, _, _):                isolate();
            (Task.CLASSIFY, _, 1, 1, _):                isolate();
            (Task.CLASSIFY, _, 1, _, HAS(IS_MOVING)):   isolate();
            (Task.CLASSIFY, _, _, _, HAS(HAS_BACKLOG)): renew();
        }
    }

    @hidden action count() { isolated_packets.count(meta.port); }

    // After the subtractions, a cell's top bit says that it is before the horizon. The backlog is
    // counted a stage before that is known, so it also counts what only one row takes for isolated.
    apply {
        PortState.apply(hdr, meta, task, times.expiry, is_heavy, drained_to, flags, round);
        first_bar.apply();
        verdicts.apply();
        low_row.apply(hdr.flow.flow_hash[15:0], task, drained_to, times, low_cell);
        high_row.apply(hdr.flow.flow_hash[31:16], task, drained_to, times, high_cell);
        if (low_cell != 0) {
            low_cell = low_cell - times.horizon;
            if (hdr.bridge.is_flow == 1) {
                backlogs.apply(hdr.flow.flow_hash[22:8], round, length, backlog);
            }
        }
        if (high_cell != 0) {
            high_cell = high_cell - times.horizon;
        }
        if (hdr.bridge.is_flow == 1 && hdr.bridge.queue == IN_DATA
                && low_cell[31:31] == 1 && high_cell[31:31] == 1) {
            hdr.bridge.queue = IN_CONGESTING;
            count();
        }
    }
}

// Multicast and all-reduce packets have no one port, and no room for the fields above. While
// isolation is on they all take the congesting queue, since in the data queue they would starve it.
control BulkQueue(inout ingress_headers_t hdr) {
    @name(".yield_to_data")
    action yield_to_data() {
        hdr.bridge.queue = IN_CONGESTING;
    }

    @name(".bulk_queue")
    table bulk_queue {
        actions = { yield_to_data; NoAction; }
        default_action = NoAction();
    }

    apply {
        if (hdr.bridge.is_flow == 1 && hdr.bridge.queue == IN_DATA
                && (hdr.aggregation.isValid() || !hdr.ipv4.isValid())) {
            bulk_queue.apply();
        }
    }
}

#endif
