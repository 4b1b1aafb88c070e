/*
 * What an IP packet goes through before routing, in a program with locators
 * (../common/locators.p4). The lookups find nothing for a packet from another switch.
 *
 *            +-> acl.p4 -------------------------+
 *   kinds ---+-> vrfs.p4: sources ---------------+-> verdicts -> routing.p4
 *            +-> vrfs.p4: destinations -> standbys.p4 -+     \-> the controller, or dropped
 *
 * v1model decides after each lookup. Here that would cost a stage each time, so one table decides
 * at the end, and the order of its entries is the order of v1model's checks.
 */
#ifndef TREADLE_TNA_FIRST_HOP_P4
#define TREADLE_TNA_FIRST_HOP_P4

#include "acl.p4"
#include "bonds.p4"
#ifdef WITH_IPV6
#include "neighbours.p4"
#endif
#include "other_frames.p4"
#include "packet.p4"
#include "routing.p4"
#include "standbys.p4"
#include "vrfs.p4"

// The last three are IPv6 with no locator.
enum bit<3> IpKind { IPV4 = 0, LOCATED = 1, DAMAGED = 2, IPV6 = 4, ON_LINK = 5, SOLICITATION = 6 }
#define ANY_IPV6          IpKind.IPV6 &&& IpKind.IPV6
#define IS_TO_ROUTE(kind) (((bit<3>)kind)[1:0] == 0)  // IPV4 or IPV6

control IpKinds(in ingress_headers_t hdr, inout ingress_metadata_t meta,
                in ingress_intrinsic_metadata_from_parser_t parsed, inout IpKind kind) {
    @hidden action by_locator() {
        kind = IpKind.LOCATED;
        meta.destination = hdr.ethernet.destination[31:0];
    }

    @hidden action by_address() {
        meta.destination = hdr.ipv4.destination;
    }

    @hidden action note(IpKind found) {
        kind = found;
    }

    @hidden table kinds {
        key = {
            parsed.parser_err               : ternary;
            meta.malformed                  : ternary;
            meta.bad_checksum               : ternary;
            hdr.ethernet.destination[47:32] : ternary;
            hdr.ipv4.isValid()              : ternary;
#ifdef WITH_IPV6
            hdr.neighbour.isValid()         : ternary;
            hdr.ipv6.destination[127:112]   : ternary;
#endif
        }
        actions = { by_locator; by_address; note; }
        const default_action = note(IpKind.DAMAGED);
        const entries = {
#ifdef WITH_IPV6
            (0, 0, false, LOCATOR_TAG, _, _, _):        by_locator();
            (0, 0, false, _, true, _, _):               by_address();
            (0, 0, false, _, _, true, _):               note(IpKind.SOLICITATION);
            (0, 0, false, _, _, _, 0xFF00 &&& 0xFF00):  note(IpKind.ON_LINK);  // multicast
            (0, 0, false, _, _, _, 0xFE80 &&& 0xFFC0):  note(IpKind.ON_LINK);  // link-local
            (0, 0, false, _, _, _, _):                  note(IpKind.IPV6);
#else
            (0, 0, false, LOCATOR_TAG, _): by_locator();
            (0, 0, false, _, true):        by_address();
#endif
        }
    }

    apply {
        kinds.apply();
#ifdef WITH_IPV6
        if (hdr.ipv4.isValid()) {
            meta.ip_bytes = hdr.ipv4.total_length;
        } else {
            meta.ip_bytes = hdr.ipv6.payload_length |+| IPV6_HEADER_BYTES;
        }
#endif
    }
}

control FirstHop(inout ingress_headers_t hdr, inout ingress_metadata_t meta,
                 in ingress_intrinsic_metadata_from_parser_t parsed) {
    IpKind    kind;
    Ruling    ruling;
    bit<1>    is_forged;
    Found     found;
    locator_t standby;
    bit<1>    is_dead;    // the port that `standby` stands in for has no carrier
    bit<1>    is_silent;  // that port's probes from a bonded host have stopped
    bit<16>   excess;     // the bytes over the path's MTU

    Hash<bit<8>>(HashAlgorithm_t.IDENTITY) cell;
    @name(".icmp_shares") Register<cpu_share_t, bit<8>>(256) shares;
    RegisterAction<cpu_share_t, bit<8>, bit<8>>(shares) take = { TAKE_CPU_SHARE };

    @hidden action measure() {
        excess = IP_BYTES(hdr, meta) |-| meta.path_mtu;
    }

    @hidden action route() {}

    @hidden action add_locator() {
        hdr.ethernet.destination[47:32] = LOCATOR_TAG;
        hdr.ethernet.destination[31:0] = meta.destination;
    }

    // From another switch this is a detour, which may well go back to that switch.
    @hidden action divert() {
        hdr.ethernet.destination[47:32] = LOCATOR_TAG;
        hdr.ethernet.destination[31:0] = standby;
        meta.destination = standby;
        hdr.ethernet.source = DETOUR_MAC;
        meta.in_neighbour = 0;
    }

    @hidden action to_controller(DropReason reason) {
        meta.port = PORT_CPU;
        meta.drop_reason = reason;
        meta.over_cpu_limit = (bit<1>)take.execute(cell.get({ hdr.bridge.in_port[7:0] }));
    }

    @hidden action refuse(DropReason reason) {
        meta.drop_reason = reason;
    }

    @hidden action answer() {}
    @hidden action leave() {}  // it has its port already, or ports.p4 drops it

    // These two fill in the keys that their entries ignore.
#define CHECK(role, kind, ruling, is_forged, found) \
    (role, kind, ruling, is_forged, found, _, _, _, _, _, _, _, _)
#define PATH(role, found, block, is_expired, excess, is_dead, is_silent) \
    (role, _, _, _, found, block, is_expired, excess, is_dead, is_silent, _, _, _)

    // No ICMP error is sent about a frame to a group, a later fragment or an aggregation frame.
#define ANSWERABLE(role, is_expired) (role, _, _, _, _, _, is_expired, _, _, _, 0, true, false)

    @hidden table verdicts {
        key = {
            meta.in_role                    : ternary;
            kind                            : ternary;
            ruling                          : ternary;
            is_forged                       : ternary;
            found                           : ternary;
            meta.destination[31:28]         : ternary;
            meta.is_expired                 : ternary;
            excess                          : ternary;
            is_dead                         : ternary;
            is_silent                       : ternary;
            hdr.ethernet.destination[40:40] : ternary;  // 1 in a group address
            hdr.transport.isValid()         : ternary;
            hdr.aggregation.isValid()       : ternary;
        }
        actions = { route; add_locator; divert; to_controller; refuse; answer; leave; }
        const default_action = refuse(DropReason.TOO_BIG);
        const entries = {
            CHECK(_, IpKind.DAMAGED, _, _, _):            leave();
            CHECK(Role.HOST, IpKind.LOCATED, _, _, _):    refuse(DropReason.FORGED);
            CHECK(_, ANY_IPV6, _, _, Found.NO_TABLE):     refuse(DropReason.UNKNOWN_PROTOCOL);
            CHECK(_, IpKind.SOLICITATION, _, _, _):       answer();
            CHECK(_, IpKind.ON_LINK, _, _, _):            refuse(DropReason.ABSORBED);
            CHECK(_, _, Ruling.REDIRECT, _, _):           leave();
            CHECK(_, _, Ruling.DENY, _, _):               refuse(DropReason.DENIED);
            CHECK(_, _, _, 1, _):                         refuse(DropReason.FORGED);
            CHECK(_, _, _, _, Found.NOTHING):             refuse(DropReason.NO_ROUTE);

            ANSWERABLE(Role.HOST, 1):                     to_controller(DropReason.TTL_EXPIRED);
            ANSWERABLE(Role.SWITCH, 1):                   to_controller(DropReason.TTL_EXPIRED);
            PATH(_, _, _, 1, _, _, _):                    refuse(DropReason.TTL_EXPIRED);
            PATH(Role.HOST, Found.NO_TABLE, LOCATOR_BLOCK, _, _, _, _): refuse(DropReason.NO_ROUTE);
            PATH(_, _, _, _, 0, 1, _):                    divert();
            PATH(_, _, _, _, 0, _, 1):                    divert();
            PATH(_, Found.LOCATOR, _, _, 0, _, _):        add_locator();
            PATH(_, _, _, _, 0, _, _):                    route();
            ANSWERABLE(Role.HOST, 0):                     to_controller(DropReason.TOO_BIG);
        }
    }

    apply {
        IpKinds.apply(hdr, meta, parsed, kind);
#ifndef WITH_ICI_AND_INT
        FlowHash.apply(hdr, meta);
#endif
        if (meta.vrf != NO_VRF) {
            Destinations.apply(hdr, meta, found);
            Sources.apply(hdr, is_forged);
        }
        if (meta.acl != NO_ACL && IS_TO_ROUTE(kind)) {
            Acl.apply(hdr, meta, ruling);
        }
        Standbys.apply(meta, standby, is_dead);
        SilentBonds.apply(meta, is_silent);
        measure();
        switch (verdicts.apply().action_run) {
            route:
            add_locator:
            divert: { Routing.apply(hdr, meta); }
#ifdef WITH_IPV6
            answer: { Neighbours.apply(hdr, meta); }
#endif
        }
    }
}

#endif
