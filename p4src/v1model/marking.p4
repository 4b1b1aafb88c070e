/*
 * RED marking by the depth at dequeue. The chance rises from 0 at `low` along `slope` to `high`,
 * and is 1 beyond it. Plain ECN has one curve for every queue and trend. ICI has two, for a
 * congesting queue that grows and for one that stands.
 */
#ifndef TREADLE_MARKING_P4
#define TREADLE_MARKING_P4

#include "packet.p4"

control Marking(inout metadata_t meta, in standard_metadata_t standard, in Trend trend) {
    @name(".marked_packets") counter(512, CounterType.packets) marked_packets;

    bit<19> low_depth = 0;
    bit<19> high_depth = 0;
    bit<32> chance_per_unit = 0;

    // `slope` is the chance, out of 2^32, that each unit of depth adds.
    @name(".mark_by_depth")
    action mark_by_depth(bit<19> low, bit<19> high, bit<32> slope) {
        low_depth = low;
        high_depth = high;
        chance_per_unit = slope;
    }

    @name(".marking")
    table marking {
        key = {
            standard.egress_port : exact @name("port");
            standard.priority    : exact @name("queue");
            trend                : exact @name("trend");
        }
        actions = { mark_by_depth; @defaultonly NoAction; }
        const default_action = NoAction();
        size = 4096;
    }

    apply {
        if (!marking.apply().hit) {
            return;
        }
        if (standard.deq_qdepth <= low_depth) {
            return;
        }
        bit<32> draw;
        random(draw, 0, 0xFFFFFFFF);
        if (standard.deq_qdepth > high_depth
                || draw < (bit<32>)(standard.deq_qdepth - low_depth) * chance_per_unit) {
            meta.marked = true;
            marked_packets.count((bit<32>)standard.egress_port);
        }
    }
}

#endif
