/*
 * The aggregation slot on Tofino: the round's tag, the children seen, and 32 lanes in one pass.
 * Each lane is a register of its own, and a stage has four.
 */
#include "skeleton.p4"

#include "../common/aggregation.p4"

#define EACH_LANE(DO)                                           \
    DO(0)  DO(1)  DO(2)  DO(3)  DO(4)  DO(5)  DO(6)  DO(7)      \
    DO(8)  DO(9)  DO(10) DO(11) DO(12) DO(13) DO(14) DO(15)     \
    DO(16) DO(17) DO(18) DO(19) DO(20) DO(21) DO(22) DO(23)     \
    DO(24) DO(25) DO(26) DO(27) DO(28) DO(29) DO(30) DO(31)
#define LANE_FIELD(n)    bit<32> lane##n;
#define LANE_INSTANCE(n) Lane() lane##n;
#define LANE_APPLY(n) \
    lane##n.apply(copy, age, was_seen, hdr.aggregation.operation, hdr.lanes.lane##n);

const bit<32> COPIES = 16384;

// The predicate of the tag's two comparisons: is the round newer, and is it equal?
const bit<4> AGE_NEWER = 2;
const bit<4> AGE_EQUAL = 4;

header lanes_h { EACH_LANE(LANE_FIELD) }

struct headers_t {
    ethernet_h    ethernet;
    aggregation_h aggregation;
    lanes_h       lanes;
    unicast_t     unicast;
}

parser SkeletonIngressParser(packet_in packet, out headers_t hdr, out nothing_t meta,
                             out ingress_intrinsic_metadata_t intrinsic) {
    state start {
        packet.extract(intrinsic);
        packet.advance(PORT_METADATA_SIZE);
        packet.extract(hdr.ethernet);
        transition select(hdr.ethernet.ether_type) {
            ETHERTYPE_AGGREGATION: aggregation;
            default:               unicast;
        }
    }
    state aggregation {
        packet.extract(hdr.aggregation);
        transition select(hdr.aggregation.direct, hdr.aggregation.size) {
            (0, 1):  lanes;
            default: accept;
        }
    }
    state lanes {
        packet.extract(hdr.lanes);
        transition accept;
    }
    state unicast {
        UnicastParser.apply(packet, hdr.ethernet.ether_type, hdr.unicast);
        transition accept;
    }
}

control Lane(in bit<16> copy, in bit<4> age, in bit<32> was_seen,
             in AggregationOperation operation, inout bit<32> value) {
    Register<bit<32>, bit<16>>(COPIES) lanes;
    RegisterAction<bit<32>, bit<16>, bit<32>>(lanes) write = {
        void apply(inout bit<32> held, out bit<32> result) { held = value; result = held; }
    };
    RegisterAction<bit<32>, bit<16>, bit<32>>(lanes) add = {
        void apply(inout bit<32> held, out bit<32> result) { held = held + value; result = held; }
    };
    RegisterAction<bit<32>, bit<16>, bit<32>>(lanes) keep_larger = {
        void apply(inout bit<32> held, out bit<32> result) {
            held = max(held, value);
            result = held;
        }
    };
    RegisterAction<bit<32>, bit<16>, bit<32>>(lanes) read = {
        void apply(inout bit<32> held, out bit<32> result) { result = held; }
    };
    action write_lane()   { value = write.execute(copy); }
    action add_lane()     { value = add.execute(copy); }
    action largest_lane() { value = keep_larger.execute(copy); }
    action read_lane()    { value = read.execute(copy); }

    table step {
        key = {
            age       : ternary;
            was_seen  : ternary;
            operation : ternary;
        }
        actions = { write_lane; add_lane; largest_lane; read_lane; @defaultonly NoAction; }
        const default_action = NoAction();
        const entries = {
            (AGE_NEWER, _, _):                        write_lane();
            (AGE_EQUAL, 0, AggregationOperation.SUM): add_lane();
            (AGE_EQUAL, 0, AggregationOperation.MAX): largest_lane();
            (AGE_EQUAL, _, _):                        read_lane();
        }
    }
    apply { step.apply(); }
}

control SkeletonIngress(inout headers_t hdr, inout nothing_t meta,
                        in ingress_intrinsic_metadata_t intrinsic,
                        in ingress_intrinsic_metadata_from_parser_t parsed,
                        inout ingress_intrinsic_metadata_for_deparser_t deparse,
                        inout ingress_intrinsic_metadata_for_tm_t traffic) {
    bit<16> copy = 0;
    bit<32> child = 0;
    bit<32> children = 0;
    bit<4>  age = 0;
    bit<32> seen = 0;  // before this packet
    bit<32> was_seen = 0;

    // An entry for each copy bounds a job to its own slots, with no stage spent on arithmetic.
    action use_copy(bit<16> index) {
        copy = index;
    }
    table copies {
        key = {
            hdr.aggregation.job        : exact;
            hdr.aggregation.stripe     : exact;
            hdr.aggregation.slot       : exact;
            hdr.aggregation.round[0:0] : exact;
        }
        actions = { use_copy; }
        size = COPIES;
    }

    action aggregate(bit<32> bit_of_child, bit<32> all, PortId_t parent, MulticastGroupId_t group) {
        child = bit_of_child;
        children = all;
        traffic.ucast_egress_port = parent;
        traffic.mcast_grp_a = group;
    }
    action refuse() {
        deparse.drop_ctl = 1;
    }
    table trees {
        key = {
            hdr.aggregation.job    : exact;
            hdr.aggregation.stripe : exact;
            hdr.aggregation.epoch  : exact;
            intrinsic.ingress_port : exact;
        }
        actions = { aggregate; refuse; }
        const default_action = refuse();
        size = 4096;
    }

    // A register allows two comparisons, and the round takes both. So the epoch is a table's key,
    // and the controller clears a job's rounds when its epoch moves.
    Register<bit<32>, bit<16>>(COPIES) rounds;
    RegisterAction<bit<32>, bit<16>, bit<4>>(rounds) compare_round = {
        void apply(inout bit<32> held, out bit<4> result) {
            result = this.predicate(hdr.aggregation.round > held, hdr.aggregation.round == held);
            if (hdr.aggregation.round > held) {
                held = hdr.aggregation.round;
            }
        }
    };

    Register<bit<32>, bit<16>>(COPIES) seen_children;
    RegisterAction<bit<32>, bit<16>, bit<32>>(seen_children) see_first = {
        void apply(inout bit<32> held, out bit<32> before) { before = 0; held = child; }
    };
    RegisterAction<bit<32>, bit<16>, bit<32>>(seen_children) see_another = {
        void apply(inout bit<32> held, out bit<32> before) { before = held; held = held | child; }
    };

    action compare_children() {
        was_seen = seen & child;
        seen = seen | child;
    }

    EACH_LANE(LANE_INSTANCE)

    apply {
        if (!hdr.lanes.isValid()) {
            Routes.apply(hdr.unicast, traffic);
        } else if (copies.apply().hit) {
            switch (trees.apply().action_run) {
                aggregate: {
                    age = compare_round.execute(copy);
                    if (age == AGE_NEWER) {
                        seen = see_first.execute(copy);
                    } else if (age == AGE_EQUAL) {
                        seen = see_another.execute(copy);
                    }
                    compare_children();
                    EACH_LANE(LANE_APPLY)
                    if (seen != children) {
                        deparse.drop_ctl = 1;
                    }
                }
            }
        }
        traffic.bypass_egress = 1;
    }
}

control SkeletonIngressDeparser(packet_out packet, inout headers_t hdr, in nothing_t meta,
                                in ingress_intrinsic_metadata_for_deparser_t deparse) {
    apply { packet.emit(hdr); }
}

parser SkeletonEgressParser(packet_in packet, out nothing_t hdr, out nothing_t meta,
                            out egress_intrinsic_metadata_t intrinsic) {
    state start {
        packet.extract(intrinsic);
        transition accept;
    }
}

control SkeletonEgress(inout nothing_t hdr, inout nothing_t meta,
                       in egress_intrinsic_metadata_t intrinsic,
                       in egress_intrinsic_metadata_from_parser_t parsed,
                       inout egress_intrinsic_metadata_for_deparser_t deparse,
                       inout egress_intrinsic_metadata_for_output_port_t output) {
    apply {}
}

control SkeletonEgressDeparser(packet_out packet, inout nothing_t hdr, in nothing_t meta,
                               in egress_intrinsic_metadata_for_deparser_t deparse) {
    apply {}
}

Pipeline(SkeletonIngressParser(), SkeletonIngress(), SkeletonIngressDeparser(),
         SkeletonEgressParser(), SkeletonEgress(), SkeletonEgressDeparser()) pipe;

Switch(pipe) main;
