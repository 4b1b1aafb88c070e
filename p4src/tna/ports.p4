/*
 * The first and last stages of both pipelines. They look up what is connected to each port, and
 * translate between device ports and the fabric's port numbers. Every packet that either pipeline
 * drops is dropped here, and counted by its reason.
 */
#ifndef TREADLE_TNA_PORTS_P4
#define TREADLE_TNA_PORTS_P4

#include "controller.p4"
#include "losses.p4"
#include "packet.p4"

control IngressPort(inout ingress_headers_t hdr, inout ingress_metadata_t meta,
                    in ingress_intrinsic_metadata_t arrival,
                    in ingress_intrinsic_metadata_from_parser_t parsed) {
    @name(".ingress_port_traffic")
    DirectCounter<bit<64>>(CounterType_t.PACKETS_AND_BYTES) traffic;

    @name(".receive")
#ifdef WITH_SITE
    action receive(Role role, number_t number, endpoint_t peer, bit<16> neighbour, bit<16> mtu,
                   vrf_t vrf, acl_t acl) {
        meta.path_mtu = mtu;
        meta.vrf = vrf;
        meta.acl = acl;
#else
    action receive(Role role, number_t number, endpoint_t peer, bit<16> neighbour) {
#endif
        traffic.count();
        meta.in_role = role;
        hdr.bridge.in_port = number;
        meta.in_peer = peer;
        meta.in_neighbour = neighbour;
    }

    @name(".ingress_ports")
    table ingress_ports {
        key = { arrival.ingress_port : exact @name("port"); }
        actions = { receive; @defaultonly NoAction; }
        const default_action = NoAction();
        counters = traffic;
        size = 260;
    }

#ifdef WITH_SITE
    // Only the hash unit can take 32 bits from the middle of a field.
    Hash<bit<32>>(HashAlgorithm_t.IDENTITY) copy;
    @hidden action read_clock() { meta.coarse_time = copy.get({ parsed.global_tstamp[47:16] }); }
#endif

    apply {
        ingress_ports.apply();
#ifdef WITH_SITE
        read_clock();
#endif
        Arrivals.apply(hdr, arrival, parsed);
    }
}

#define REASON(name)   (bit<8>)DropReason.name
#define DROP_FOR(name) (_, _, _, _, DropReason.name, _, _, _): drop(REASON(name));

// Drops the packet if a stage has given a reason, or if it has nowhere to go. It has already passed
// through those stages, so they must not update state for a packet that is malformed or from an
// unknown port.
control Drop(in ingress_headers_t hdr, inout ingress_metadata_t meta,
             in ingress_intrinsic_metadata_from_parser_t parsed,
             inout ingress_intrinsic_metadata_for_deparser_t deparse) {
    // Indexed by DropReason.
    @name(".drops") Counter<bit<64>, bit<8>>(256, CounterType_t.PACKETS) drops;

    @hidden action drop(bit<8> reason) {
        drops.count(reason);
        meta.drop_reason = (DropReason)reason;
        deparse.drop_ctl = 1;
    }

    // The packet goes to the controller, which answers it.
    @hidden action only_count(bit<8> reason) {
        drops.count(reason);
    }

    @hidden action keep() {}

    @hidden table refusals {
        key = {
            hdr.bridge.in_port  : ternary;
            parsed.parser_err   : ternary;
            meta.malformed      : ternary;
            meta.bad_checksum   : ternary;
            meta.drop_reason    : ternary;
            meta.port           : ternary;
            meta.group          : ternary;
            meta.over_cpu_limit : ternary;
        }
        actions = { drop; only_count; keep; }
        const default_action = keep();
        const entries = {
            (0, _, _, _, _, _, _, _):                             drop(REASON(UNKNOWN_PORT));
            (_, _, 1, _, _, _, _, _):                             drop(REASON(MALFORMED));
            (_, _, _, true, _, _, _, _):                          drop(REASON(MALFORMED));
            (_, 0, _, _, DropReason.NONE, 0, 0, _):               drop(REASON(NO_ROUTE));
            (_, 0, _, _, DropReason.NONE, _, _, 0):               keep();
            (_, 0, _, _, DropReason.NONE, _, _, 1):               drop(REASON(CPU_RATE_LIMIT));
            (_, _, _, _, DropReason.NONE, _, _, _):               drop(REASON(MALFORMED));
            (_, 0, _, _, DropReason.TTL_EXPIRED, PORT_CPU, _, 0): only_count(REASON(TTL_EXPIRED));
#ifdef WITH_SITE
            (_, 0, _, _, DropReason.TOO_BIG, PORT_CPU, _, 0):     only_count(REASON(TOO_BIG));
            DROP_FOR(TOO_BIG)      DROP_FOR(DENIED)
#endif
            DROP_FOR(ABSORBED)     DROP_FOR(UNKNOWN_PROTOCOL) DROP_FOR(MALFORMED)
            DROP_FOR(FORGED)       DROP_FOR(TTL_EXPIRED)      DROP_FOR(NO_ROUTE)
            DROP_FOR(UNKNOWN_VLAN) DROP_FOR(IGNORED_PAUSE)
            DROP_FOR(NOT_IN_JOB)   DROP_FOR(NO_MEMBER)        DROP_FOR(NOT_IN_TREE)
            DROP_FOR(STALE_EPOCH)  DROP_FOR(STALE_ROUND)      DROP_FOR(SLOT_OUT_OF_RANGE)
            DROP_FOR(DUPLICATE_CONTRIBUTION)
        }
    }

    apply { refusals.apply(); }
}

// Sets the packet's egress port, queue and multicast group.
control Dispatch(in ingress_headers_t hdr, in ingress_metadata_t meta,
                 inout ingress_intrinsic_metadata_for_deparser_t deparse,
                 inout ingress_intrinsic_metadata_for_tm_t traffic) {
    @name(".to_device_port")
    action to_device_port(PortId_t port) {
        traffic.ucast_egress_port = port;
    }

    @name(".device_ports")
    table device_ports {
        key = { meta.port : exact @name("number"); }
        actions = { to_device_port; @defaultonly NoAction; }
        const default_action = NoAction();
        size = 260;
    }

    // PFC (priority flow control) pauses a class of service, so each queue has a class of its own.
    // A packet is charged to the class of the queue that it came from, since only pausing that one
    // stops more from coming.
    @hidden action enqueue(QueueId_t queue, bit<3> class_of_service) {
        traffic.qid = queue;
        traffic.ingress_cos = class_of_service;
    }

#define ENQUEUE(name)                                                                   \
    (IN_##name, Arrival.DATA):       enqueue((QueueId_t)QUEUE_##name, QUEUE_DATA);       \
    (IN_##name, Arrival.CONGESTING): enqueue((QueueId_t)QUEUE_##name, QUEUE_CONGESTING); \
    (IN_##name, _):                  enqueue((QueueId_t)QUEUE_##name, QUEUE_##name);

    @hidden table queues {
        key = {
            hdr.bridge.queue : ternary;
            meta.arrival     : ternary;
        }
        actions = { enqueue; @defaultonly NoAction; }
        const default_action = NoAction();
        const entries = {
            ENQUEUE(CONGESTING)
            ENQUEUE(DATA)
            ENQUEUE(DETOUR)
            (IN_CONTROL, _): enqueue((QueueId_t)QUEUE_CONTROL, QUEUE_CONTROL);
        }
    }

    apply {
        device_ports.apply();
        RequestDigest.apply(hdr, meta, deparse);
        queues.apply();
        if (meta.group != 0) {
            traffic.mcast_grp_a = meta.group;
        }
    }
}

control EgressPort(inout egress_headers_t hdr, inout egress_metadata_t meta,
                   in egress_intrinsic_metadata_t departure) {
    @name(".egress_port_traffic")
    DirectCounter<bit<64>>(CounterType_t.PACKETS_AND_BYTES) traffic;

    @name(".transmit")
    action transmit(Role role, number_t number, bit<32> rate_mbps, bit<16> mtu, node_t node) {
        traffic.count();
        meta.out_role = role;
        meta.out_port = number;
        meta.out_rate_mbps = rate_mbps;
        meta.out_mtu = mtu;
        meta.node = node;
    }

    @name(".egress_ports")
    table egress_ports {
        key = { departure.egress_port : exact @name("port"); }
        actions = { transmit; @defaultonly NoAction; }
        const default_action = NoAction();
        counters = traffic;
        size = 260;
    }

    apply {
        egress_ports.apply();
        if (meta.out_port == PORT_CPU) {
            hdr.packet_in = { meta.bridge.in_port };
        }
    }
}

// egress_port_traffic has already counted a packet that egress drops. So it is counted by its port
// here too, and can be subtracted.
control EgressDrop(in egress_metadata_t meta,
                   inout egress_intrinsic_metadata_for_deparser_t deparse) {
    // Indexed by DropReason.
    @name(".egress_drops") Counter<bit<64>, bit<8>>(256, CounterType_t.PACKETS) drops;
    @name(".pruned_copies")
    Counter<bit<64>, number_t>(512, CounterType_t.PACKETS_AND_BYTES) pruned_copies;

    @hidden action drop() {
        drops.count((bit<8>)meta.drop_reason);
        deparse.drop_ctl = 1;
    }

    @hidden action count_by_port() { pruned_copies.count(meta.out_port); }

    apply {
        drop();
        count_by_port();
    }
}

#endif
