/*
 * Flowlet switching: after a silence, a flow draws a new path among the equal ones.
 *
 * Packets keep their order if the silence outlasts the difference between the paths' delays.
 * Flows that share a cell only move less often.
 */
#ifndef TREADLE_FLOWLETS_P4
#define TREADLE_FLOWLETS_P4

#include "packet.p4"

control Flowlets(inout metadata_t meta, in standard_metadata_t standard) {
    @name(".flowlet_cells")  register<bit<64>>(1 << 15) cells;  // the last packet's time ++ draw
    @name(".flowlet_starts") counter(1, CounterType.packets) starts;

    bit<32> least_gap = 0;

    @name(".split_at_gaps")
    action split_at_gaps(bit<32> gap) {
        least_gap = gap;
    }

    @name(".flowlets")
    table flowlets {
        actions = { split_at_gaps; NoAction; }
        default_action = NoAction();
    }

    apply {
        flowlets.apply();
        if (least_gap == 0) {
            return;
        }
        bit<32> now = (bit<32>)standard.ingress_global_timestamp;
        bit<32> index = (bit<32>)meta.flow_hash[14:0];
        bit<64> cell;
        cells.read(cell, index);
        meta.flowlet = cell[31:0];
        if (now - cell[63:32] > least_gap) {
            random(meta.flowlet, 0, 0xFFFFFFFF);
            starts.count(0);
        }
        cells.write(index, now ++ meta.flowlet);
    }
}

#endif
