/*
 * RED marking by the depth at dequeue. Tofino cannot multiply, so a curve is a table of steps.
 */
#ifndef TREADLE_TNA_MARKING_P4
#define TREADLE_TNA_MARKING_P4

#include "packet.p4"

// `gap` is the least time that the curve asks for between one flow's marks.
control Marking(inout egress_metadata_t meta, in egress_intrinsic_metadata_t departure,
                in Trend trend, out ticks_t gap) {
    Random<bit<16>>() dice;
    bit<8>  curve;
    bit<16> draw;
    bit<16> margin;

    @hidden action roll() {
        draw = dice.get();
    }

    @name(".mark_by_curve")
    action mark_by_curve(bit<8> curve_id) {
        curve = curve_id;
    }

    @name(".marking")
    table marking {
        key = {
            meta.out_port     : exact @name("port");
            meta.bridge.queue : exact @name("queue");
            trend             : exact @name("trend");
        }
        actions = { mark_by_curve; @defaultonly NoAction; }
        const default_action = NoAction();
        size = 4096;
    }

    // `chance` is out of 2^16.
    @name(".mark_by_chance")
    action mark_by_chance(bit<16> chance, ticks_t gap_time) {
        margin = chance |-| draw;
        gap = gap_time;
    }

    @name(".mark_for_certain")
    action mark_for_certain(ticks_t gap_time) {
        margin = 1;
        gap = gap_time;
    }

    // There is no curve 0.
    @name(".marking_curves")
    table curves {
        key = {
            curve                : exact @name("curve");
            departure.deq_qdepth : ternary @name("depth");
        }
        actions = { mark_by_chance; mark_for_certain; @defaultonly NoAction; }
        const default_action = NoAction();
        size = 2048;
    }

    apply {
        roll();
        marking.apply();
        curves.apply();
        if (margin != 0 && meta.bridge.is_flow == 1 && meta.drop_reason == DropReason.NONE) {
            meta.marked = 1;
        }
    }
}

control Mark(inout egress_headers_t hdr, in egress_metadata_t meta) {
    @name(".marked_packets") Counter<bit<64>, number_t>(512, CounterType_t.PACKETS) marked_packets;

    apply {
        if (meta.marked == 1) {
            marked_packets.count(meta.out_port);
            if (hdr.ipv4.isValid() && hdr.ipv4.ecn != ECN_NOT_CAPABLE) {
                hdr.ipv4.ecn = ECN_CONGESTED;
            }
        }
    }
}

// For the programs with no isolation, where no queue has a trend.
control PlainEcn(inout egress_headers_t hdr, inout egress_metadata_t meta,
                 in egress_intrinsic_metadata_t departure) {
    Trend   trend;  // stays NONE
    ticks_t gap;

    apply {
        Marking.apply(meta, departure, trend, gap);
        Mark.apply(hdr, meta);
    }
}

#endif
