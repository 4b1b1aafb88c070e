/*
 * ECN marking by RED (random early detection), from the queue's depth at dequeue. The probability
 * of a mark is 0 up to the depth `low`, rises linearly up to `high`, and is 1 beyond it.
 *
 * The `marking` table selects the curve by port, queue and trend (see queues.p4). For plain ECN the
 * controller installs the same curve everywhere. With congestion isolation, only a congesting queue
 * that is neither paused nor draining marks, with a least time between a flow's marks.
 */
#ifndef TREADLE_MARKING_P4
#define TREADLE_MARKING_P4

#include "packet.p4"

// For each port: the packets that it has marked, and the CNPs that this switch has made for it.
@name(".marked_packets") counter(512, CounterType.packets) marked_packets;

// Cancels a mark if the flow was last marked less than `gap` ago. Otherwise the sender would cut
// its rate twice for the same congestion.
control MarkSpacing(inout metadata_t meta, in bit<32> now, in bit<32> gap) {
    @name(".mark_times") register<bit<32>>(1 << 15) times;

    apply {
        bit<32> index = (bit<32>)meta.flow_hash[14:0];
        bit<32> last;
        times.read(last, index);
        meta.marked = last == 0 || now - last >= gap;
        if (meta.marked) {
            times.write(index, now);
        }
    }
}

control Marking(inout metadata_t meta, in standard_metadata_t standard, in Trend trend) {
    bit<19> low_depth = 0;
    bit<19> high_depth = 0;
    bit<32> chance_per_unit = 0;
    bit<19> spaced_depth = 0;
    bit<32> gap = 0;

    // `slope` is the probability, out of 2^32, that each unit of depth above `low` adds. While the
    // depth is at most `spaced`, a flow's marks are at least `gap_time` apart.
    @name(".mark_by_depth")
    action mark_by_depth(bit<19> low, bit<19> high, bit<32> slope, bit<19> spaced,
                         bit<32> gap_time) {
        low_depth = low;
        high_depth = high;
        chance_per_unit = slope;
        spaced_depth = spaced;
        gap = gap_time;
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
        bit<19> depth = standard.deq_qdepth;
        if (depth <= low_depth) {
            return;
        }
        bit<32> draw;
        random(draw, 0, 0xFFFFFFFF);
        meta.marked = depth > high_depth || draw < (bit<32>)(depth - low_depth) * chance_per_unit;
        if (meta.marked && depth <= spaced_depth) {
            MarkSpacing.apply(meta, (bit<32>)standard.egress_global_timestamp, gap);
        }
        if (meta.marked) {
            marked_packets.count((bit<32>)standard.egress_port);
        }
    }
}

#endif
