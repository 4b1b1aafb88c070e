/*
 * Multicast's hardest parts on Tofino: parsing all three forms, looking up a list of 16 in ingress,
 * and the ACK slot in egress. A switch has up to 32 children here, the width of a register.
 */
#include "skeleton.p4"

#include "../common/multicast.p4"

typedef bit<32> few_children_t;

// Ingress tells egress whom a slot expects, and which child this report is from.
header bridge_h {
    few_children_t expected;
    few_children_t child;
    bit<16>        slot;
    bit<16>        reserved;
}

struct bier_t {
    bier_detour_h        detour;
    bier_h               fixed;
    bier_member_h[16]    members;
    bier_block_h         block;
    bier_bitstring_h     bitstring;
    multicast_h          transport;
    multicast_feedback_h feedback;
}

struct ingress_headers_t {
    bridge_h   bridge;
    ethernet_h ethernet;
    unicast_t  unicast;
    bier_t     bier;
}

struct egress_headers_t {
    ethernet_h ethernet;
    bier_t     bier;
}

#define MEMBER_STATE(place, after)                \
    state member##place {                         \
        packet.extract(hdr.members[place]);       \
        transition select(hdr.fixed.length) {     \
            place:   transport;                   \
            default: after;                       \
        }                                         \
    }

parser BierParser(packet_in packet, in mac_t source, out bier_t hdr) {
    state start {
        transition select(source[15:0]) {
            DETOUR_MAC[15:0]: detour;
            default:          fixed;
        }
    }
    state detour {
        packet.extract(hdr.detour);
        transition fixed;
    }
    state fixed {
        packet.extract(hdr.fixed);
        transition select(hdr.fixed.version, hdr.fixed.set) {
            (BIER_VERSION_EXPERIMENT, BIER_SET_LIST):  member0;
            (BIER_VERSION_EXPERIMENT, BIER_SET_BLOCK): block;
            (BIER_VERSION_STANDARD, _):                bitstring;
        }
    }
    MEMBER_STATE(0, member1)   MEMBER_STATE(1, member2)   MEMBER_STATE(2, member3)
    MEMBER_STATE(3, member4)   MEMBER_STATE(4, member5)   MEMBER_STATE(5, member6)
    MEMBER_STATE(6, member7)   MEMBER_STATE(7, member8)   MEMBER_STATE(8, member9)
    MEMBER_STATE(9, member10)  MEMBER_STATE(10, member11) MEMBER_STATE(11, member12)
    MEMBER_STATE(12, member13) MEMBER_STATE(13, member14) MEMBER_STATE(14, member15)
    state member15 {
        packet.extract(hdr.members[15]);
        transition transport;
    }
    state block {
        packet.extract(hdr.block);
        transition transport;
    }
    state bitstring {
        packet.extract(hdr.bitstring);
        transition transport;
    }
    state transport {
        packet.extract(hdr.transport);
        transition select(hdr.transport.kind) {
            MulticastKind.REPORT: feedback;
            MulticastKind.STATUS: feedback;
            default:              accept;
        }
    }
    state feedback {
        packet.extract(hdr.feedback);
        transition accept;
    }
}

parser SkeletonIngressParser(packet_in packet, out ingress_headers_t hdr, out nothing_t meta,
                             out ingress_intrinsic_metadata_t intrinsic) {
    state start {
        packet.extract(intrinsic);
        packet.advance(PORT_METADATA_SIZE);
        packet.extract(hdr.ethernet);
        transition select(hdr.ethernet.ether_type) {
            ETHERTYPE_BIER: bier;
            default:        unicast;
        }
    }
    state bier {
        BierParser.apply(packet, hdr.ethernet.source, hdr.bier);
        transition accept;
    }
    state unicast {
        UnicastParser.apply(packet, hdr.ethernet.ether_type, hdr.unicast);
        transition accept;
    }
}

// One place of the list. A child's endpoints are a range of ids, so it needs one entry a child.
control Place(in bier_member_h member, inout few_children_t children) {
    action under(few_children_t child) {
        children = children | child;
    }
    table child_of {
        key = {
            member.isValid() : exact;
            member.id        : range;
        }
        actions = { under; }
        size = 64;
    }
    apply { child_of.apply(); }
}

// Words that meet in one ALU must share a group of 16 containers. So the places do not get a word
// each: four take turns at one, over four stages.
control FourPlaces(in bier_member_h a, in bier_member_h b, in bier_member_h c, in bier_member_h d,
                   out few_children_t children) {
    Place() first;
    Place() second;
    Place() third;
    Place() fourth;

    apply {
        children = 0;
        first.apply(a, children);
        second.apply(b, children);
        third.apply(c, children);
        fourth.apply(d, children);
    }
}

#define FOUR_FROM(place) \
    hdr.bier.members[place], hdr.bier.members[place + 1], \
    hdr.bier.members[place + 2], hdr.bier.members[place + 3]

control SkeletonIngress(inout ingress_headers_t hdr, inout nothing_t meta,
                        in ingress_intrinsic_metadata_t intrinsic,
                        in ingress_intrinsic_metadata_from_parser_t parsed,
                        inout ingress_intrinsic_metadata_for_deparser_t deparse,
                        inout ingress_intrinsic_metadata_for_tm_t traffic) {
    FourPlaces() places0;
    FourPlaces() places4;
    FourPlaces() places8;
    FourPlaces() places12;
    few_children_t of0;
    few_children_t of4;
    few_children_t of8;
    few_children_t of12;
    few_children_t in_job = 0;

    action admit(few_children_t children, few_children_t child, bit<16> slot) {
        in_job = children;
        hdr.bridge.child = child;
        hdr.bridge.slot = slot;
    }
    table jobs {
        key = {
            hdr.bier.fixed.job            : exact;
            hdr.bier.fixed.source         : exact;
            hdr.bier.transport.round[3:0] : exact;
            intrinsic.ingress_port        : exact;
        }
        actions = { admit; }
        size = 16384;
    }

    action join_pairs() {
        of0 = of0 | of4;
        of8 = of8 | of12;
    }
    action join_halves() {
        of0 = of0 | of8;
    }
    action keep_to_the_job() {
        hdr.bridge.expected = of0 & in_job;
    }

    // A packet may use two groups, so each covers one half of the children.
    action low_group(MulticastGroupId_t group) {
        traffic.mcast_grp_a = group;
    }
    table low_half {
        key = { hdr.bridge.expected[15:0] : exact; }
        actions = { low_group; }
        size = 8192;
    }
    action high_group(MulticastGroupId_t group) {
        traffic.mcast_grp_b = group;
    }
    table high_half {
        key = { hdr.bridge.expected[31:16] : exact; }
        actions = { high_group; }
        size = 8192;
    }

    apply {
        if (hdr.bier.fixed.isValid()) {
            hdr.bridge.setValid();
            places0.apply(FOUR_FROM(0), of0);
            places4.apply(FOUR_FROM(4), of4);
            places8.apply(FOUR_FROM(8), of8);
            places12.apply(FOUR_FROM(12), of12);
            jobs.apply();
            join_pairs();
            join_halves();
            keep_to_the_job();
            low_half.apply();
            high_half.apply();
        } else {
            Routes.apply(hdr.unicast, traffic);
            traffic.bypass_egress = 1;
        }
    }
}

control SkeletonIngressDeparser(packet_out packet, inout ingress_headers_t hdr, in nothing_t meta,
                                in ingress_intrinsic_metadata_for_deparser_t deparse) {
    apply { packet.emit(hdr); }
}

struct egress_metadata_t {
    bridge_h bridge;
}

parser SkeletonEgressParser(packet_in packet, out egress_headers_t hdr, out egress_metadata_t meta,
                            out egress_intrinsic_metadata_t intrinsic) {
    state start {
        packet.extract(intrinsic);
        packet.extract(meta.bridge);
        packet.extract(hdr.ethernet);
        BierParser.apply(packet, hdr.ethernet.source, hdr.bier);
        transition accept;
    }
}

struct tag_t {
    bit<32> incarnation;
    bit<32> round;
}

// One word of a slot: it starts again with a new tag, and otherwise gathers bits.
control Union(in bit<16> slot, in bit<1> is_new, inout bit<32> bits) {
    Register<bit<32>, bit<16>>(16384) unions;
    RegisterAction<bit<32>, bit<16>, bit<32>>(unions) restart = {
        void apply(inout bit<32> held, out bit<32> result) {
            held = bits;
            result = held;
        }
    };
    RegisterAction<bit<32>, bit<16>, bit<32>>(unions) gather = {
        void apply(inout bit<32> held, out bit<32> result) {
            held = held | bits;
            result = held;
        }
    };
    apply {
        if (is_new == 1) {
            bits = restart.execute(slot);
        } else {
            bits = gather.execute(slot);
        }
    }
}

control SkeletonEgress(inout egress_headers_t hdr, inout egress_metadata_t meta,
                       in egress_intrinsic_metadata_t intrinsic,
                       in egress_intrinsic_metadata_from_parser_t parsed,
                       inout egress_intrinsic_metadata_for_deparser_t deparse,
                       inout egress_intrinsic_metadata_for_output_port_t output) {
    Register<tag_t, bit<16>>(16384) tags;
    RegisterAction<tag_t, bit<16>, bit<1>>(tags) open_slot = {
        void apply(inout tag_t held, out bit<1> is_new) {
            is_new = 0;
            if (held.incarnation != hdr.bier.transport.incarnation
                    || held.round != hdr.bier.transport.round) {
                is_new = 1;
            }
            held.incarnation = hdr.bier.transport.incarnation;
            held.round = hdr.bier.transport.round;
        }
    };
    Union() heard;
    Union() received;
    Union() missing;
    Union() marks;

    apply {
        if (hdr.bier.feedback.isValid()) {
            bit<32> marked = (bit<32>)hdr.bier.transport.marked;
            bit<1> is_new = open_slot.execute(meta.bridge.slot);
            heard.apply(meta.bridge.slot, is_new, meta.bridge.child);
            received.apply(meta.bridge.slot, is_new, hdr.bier.feedback.received[31:0]);
            missing.apply(meta.bridge.slot, is_new, hdr.bier.feedback.missing[31:0]);
            marks.apply(meta.bridge.slot, is_new, marked);
            hdr.bier.transport.marked = marked[0:0];
            if (meta.bridge.child != meta.bridge.expected) {
                deparse.drop_ctl = 1;
            }
        }
    }
}

control SkeletonEgressDeparser(packet_out packet, inout egress_headers_t hdr,
                               in egress_metadata_t meta,
                               in egress_intrinsic_metadata_for_deparser_t deparse) {
    apply { packet.emit(hdr); }
}

Pipeline(SkeletonIngressParser(), SkeletonIngress(), SkeletonIngressDeparser(),
         SkeletonEgressParser(), SkeletonEgress(), SkeletonEgressDeparser()) pipe;

Switch(pipe) main;
