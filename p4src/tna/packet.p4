/*
 * The per-packet state of the ingress and egress pipelines: headers, in wire order, and metadata.
 *
 * A port has two numbers: the one in the fabric file, which headers on the wire also use, and the
 * chip's own (the device port). Metadata always holds the first. Device ports appear only in the
 * tables of ports.p4, and in tables that must match before those have run.
 *
 * A Tofino has several pipes, each with its own ports and its own copy of every register. Ingress
 * and egress share no registers or metadata. So ingress passes values to egress in bridge headers,
 * and state gets from egress to ingress, or to another pipe, in recirculated packets.
 */
#ifndef TREADLE_TNA_PACKET_P4
#define TREADLE_TNA_PACKET_P4

#include "chip.p4"

#include "../common/aggregation.p4"
#include "../common/base.p4"
#include "../common/congestion.p4"
#include "../common/liveness.p4"
#include "../common/multicast.p4"
#include "../common/spraying.p4"
#include "../common/telemetry.p4"
#ifdef WITH_SITE
#include "../common/locators.p4"
#endif
#ifdef WITH_IPV6
#include "../common/ipv6.p4"
#endif
#ifdef WITH_TUNNELS
#include "../common/locators.p4"
#include "../common/tunnels.p4"
#endif
#include "bridges.p4"
#include "ip_versions.p4"

// These compare times or counts that wrap around. In a RegisterAction, only this form of expression
// compiles to a comparison modulo 2^32. Of two values 2^31 apart, each is before the other.
#define IS_AFTER(one, other)      ((int<32>)(one) - (int<32>)(other) > 0)
#define IS_NOT_BEFORE(one, other) ((int<32>)(one) - (int<32>)(other) >= 0)

// Each pipe has a recirculation port, called its loop. The home loop, PORT_HOME, is the one in the
// CPU port's pipe, and all others are PORT_LOOP. ANY_LOOP matches both.
const number_t PORT_LOOP      = 508;
const number_t PORT_HOME      = 509;  // as a packet-out's port: process the packet here
const number_t PORT_CPU       = 510;
const number_t PORT_COLLECTOR = 511;  // an alias of the port by which telemetry reports leave
#define ANY_LOOP (PORT_LOOP) &&& 0xFFFE

// Sends a copy to every pipe's loop, so that a message can update the ingress registers of each.
const MulticastGroupId_t GROUP_PIPES = 2;

// All clone (mirror) sessions send to the home loop.
const MirrorId_t SESSION_REPORTS = 2;
const MirrorId_t SESSION_NOTICES = 3;
const MirrorId_t SESSION_TRIMMING = 4;

const MirrorType_t MIRROR_REPORT = 1;
const MirrorType_t MIRROR_NOTICE = 2;
const MirrorType_t MIRROR_DROP   = 3;
const MirrorType_t MIRROR_TRIM   = 4;

const bit<16> ETHERTYPE_UNSENT_REPORT = 0xBF01;  // a report on the home loop; see reports.p4

// The queue numbers, widened for the bridge header.
const bit<8> IN_CONGESTING = (bit<8>)QUEUE_CONGESTING;
const bit<8> IN_DATA       = (bit<8>)QUEUE_DATA;
const bit<8> IN_DETOUR     = (bit<8>)QUEUE_DETOUR;
const bit<8> IN_CONTROL    = (bit<8>)QUEUE_CONTROL;

const mac_t BROADCAST_MAC = 0xFFFFFFFFFFFF;

// With int_ports_h in front, these two make a report_drop_h.
header drop_cause_h   { bit<8> queue; DropReason reason; }
header drop_padding_h { bit<16> zeros; }

// These expand DO once for each number.
#define FROM_0_TO_7(DO)                                         \
    DO(0)  DO(1)  DO(2)  DO(3)  DO(4)  DO(5)  DO(6)  DO(7)
#define FROM_0_TO_15(DO) FROM_0_TO_7(DO)                        \
    DO(8)  DO(9)  DO(10) DO(11) DO(12) DO(13) DO(14) DO(15)
#define FROM_0_TO_31(DO) FROM_0_TO_15(DO)                       \
    DO(16) DO(17) DO(18) DO(19) DO(20) DO(21) DO(22) DO(23)     \
    DO(24) DO(25) DO(26) DO(27) DO(28) DO(29) DO(30) DO(31)

// An aggregation packet has 32 lanes (32-bit elements), unless its program has room for only 16.
#ifdef WITH_ONLY_16_LANES
#define EACH_LANE  FROM_0_TO_15
#define LANES_SIZE SIZE_OF_16_LANES
#else
#define EACH_LANE  FROM_0_TO_31
#define LANES_SIZE 1
#endif
#define LANE_FIELD(n) bit<32> lane##n;
header lanes_h { EACH_LANE(LANE_FIELD) }

// A parser sees a frame's check sequence as four more bytes of it. Extracting these after a header
// shows that the header itself does not reach into them. Only a header that can end past the
// 60 bytes of the shortest frame needs that.
header trailer_h { bit<32> bytes; }

// What the controller is shown of a packet after its Ethernet header: as much as an ICMP error must
// quote. Such a packet is parsed as this and not as IPv4, so that the two can share containers.
header quote_h { bit<160> network; bit<64> transport; }

#ifdef WITH_SITE
// There an expired packet is parsed as IP, since an ACL may redirect it. This follows transport_h.
header second_word_h { bit<32> value; }
#endif

header int_quad_h { bit<32> a; bit<32> b; bit<32> c; bit<32> d; }

// Expands DO for each four words of an INT stack, with their number and the next lower one.
#define EACH_QUAD(DO) DO(7, 6) DO(6, 5) DO(5, 4) DO(4, 3) DO(3, 2) DO(2, 1) DO(1, 0)
#define QUAD_FIELD(n, next) int_quad_h quad##n;

// An INT stack of up to 31 words, in pieces of one word and of four. No table reads it: it is
// parsed only so that the sink can remove it.
struct int_stack_t {
    int_word_h word3;
    int_word_h word2;
    int_word_h word1;
    EACH_QUAD(QUAD_FIELD)
}

// A list has up to 16 members, unless its program has room for only 8. ANY_LIST matches the
// `length` of those that it takes.
#ifdef WITH_ONLY_8_MEMBERS
#define LIST_MEMBERS 8
#define ANY_LIST     0 &&& 8
#else
#define LIST_MEMBERS MULTICAST_MAX_LIST
#define ANY_LIST     _
#endif

struct bier_t {
    bier_detour_h        detour;
    bier_h               fixed;
    bier_member_h[LIST_MEMBERS] members;
    bier_block_h         block;
    multicast_h          transport;
    multicast_feedback_h feedback;
}

struct multicast_lookups_t {
    child_set_t in_job;   // the children that lead to hosts of the packet's job
    child_set_t targets;  // the child that leads to the source; later, the children to send to
    bit<1>      has_job;
    bit<1>      is_from_child;
    bit<1>      has_source;   // the source is under this switch
    bit<1>      is_unmerged;  // a report that this switch forwards without merging
}

struct ingress_headers_t {
    bridge_h           bridge;
#ifdef WITH_ICI_AND_INT
    flow_bridge_h      flow;
#endif
#ifdef WITH_MULTICAST
    multicast_bridge_h multicast;
#endif
    ethernet_h         ethernet;
    event_h            event;
    probe_h            probe;
    loss_report_h      loss_report;
    arp_h              arp;
    quote_h            quote;
#ifdef WITH_MULTICAST
    bier_t             bier;
#endif
    aggregation_h      aggregation;
#ifdef WITH_AGGREGATION
    lanes_h            lanes;
#endif
    ipv4_h             ipv4;
#ifdef WITH_IPV6
    ipv6_h             ipv6;
    ipv6_fragment_h    ipv6_fragment;
    neighbour_h        neighbour;
    link_address_h     link_address;
#endif
#ifdef WITH_ICI_AND_INT
    isolation_h        isolation;
    udp_h              int_udp;
    int_shim_h         int_shim;
    int_md_h           int_md;
    int_stack_t        int_stack;
#endif
    transport_h        transport;
#ifdef WITH_SITE
    second_word_h      second_word;
#endif
    trailer_h          trailer;
}

struct egress_headers_t {
    packet_in_h    packet_in;
    ethernet_h     ethernet;
    event_h        event;
    probe_h        probe;
#ifdef WITH_MULTICAST
    bier_t         bier;
#endif
    aggregation_h  aggregation;
    ipv4_h         ipv4;
#ifdef WITH_IPV6
    ipv6_h         ipv6;
#endif
#ifdef WITH_ICI_AND_INT
    isolation_h    isolation;
    udp_h          udp;  // INT's UDP header, or a report's
    bth_h          bth;
    cnp_h          cnp;
    report_group_h report_group;
    report_h       report;
    int_shim_h     int_shim;
    int_md_h       int_md;
    int_word_h     int_node;  // from here on: this hop's INT metadata, or a report's
    int_ports_h    int_ports;
    int_word_h     int_latency;
    int_queue_h    int_queue;
    int_long_h     int_ingress_time;
    int_long_h     int_egress_time;
    int_load_h     int_load;
    drop_cause_h   drop_cause;
    drop_padding_h drop_padding;
#endif
}

// Before repair.p4, this is its input: NONE, LINK_EVENT or PRIMARY. Afterwards it says which port
// was chosen, or is NONE if neither may be used.
enum bit<8> Choice {
    NONE       = 0,
    LINK_EVENT = 1,  // the packet reports that a link is down or up
    PRIMARY    = 2,  // use the primary port
    BACKUP     = 3,  // use the backup port
    DEAD_PORT  = 4   // the primary port is dead, but there is no usable backup
}

// The queue that an IPv4 packet left at the last switch or host, if not the one that it takes here.
enum bit<2> Arrival { AS_QUEUED = 0, DATA = 1, CONGESTING = 2 }

#ifdef WITH_HUBS
// What tunnels.p4 has found of a frame's address.
enum bit<2> Tunnel { NONE = 0, ENDS = 1, PASSES = 2 }
#endif

// The annotation makes all metadata start as zeros.
@pa_auto_init_metadata
struct ingress_metadata_t {
    packet_out_h packet_out;
    bit<1>       malformed;
    bool         bad_checksum;

    Role         in_role;
    endpoint_t   in_peer;       // the neighbour, if it is a host
    bit<16>      in_neighbour;  // the neighbour's node id, if it is a switch
#ifdef WITH_HUBS
    Tunnel       tunnel;
    link_t       link;    // the tunnel port that the frame came by, or else the device port
    bit<1>       is_hub;  // the frame is for this leaf's hub
#endif

#ifdef WITH_SITE
    vrf_t        vrf;
    acl_t        acl;
    bit<16>      path_mtu;
    locator_t    destination;  // the packet's locator, or else its IPv4 destination
    bit<32>      coarse_time;  // the arrival time, in units of 2^16 ns, which wrap in three days
    bit<1>       is_expired;
    bit<1>       has_ports;          // it is TCP or UDP, and no later fragment
    bool         is_whole_datagram;  // it is TCP or UDP, and no fragment at all
#endif
#ifdef WITH_IPV6
    bit<16>      ip_bytes;
    bit<8>       ipv6_protocol;  // the next header, or the one after a fragment's
#endif

    bit<16>      entropy;    // a 16-bit hash of the two transport ports
    bit<32>      flow_hash;  // the same on every switch, with INT or without; see SprayedFlows
    bit<1>       last_hop;
    Arrival      arrival;

    Choice       choice;
    number_t     primary;
    number_t     backup;
    bit<1>       backup_detours;
    bit<16>      node_xor;  // 0 if the primary port leads back to the switch that sent the packet
    bit<8>       is_down;   // the link's new state, when `choice` is LINK_EVENT

    // Where the packet goes. With neither a port nor a group, it is dropped as NO_ROUTE.
    number_t           port;
    MulticastGroupId_t group;
    DropReason         drop_reason;
    bit<1>             over_cpu_limit;  // it is for the CPU port, but may not go

    MirrorId_t    session;
    Origin        clone_origin;
    IsolationKind notice_kind;
    bit<8>        notice_flags;
}

struct egress_metadata_t {
    origin_h           clone;  // valid for a clone, which has no bridge headers
    bridge_h           bridge;
    flow_bridge_h      flow;
    multicast_bridge_h multicast;

    Role       out_role;
    number_t   out_port;
    bit<32>    out_rate_mbps;
    bit<16>    out_mtu;
    node_t     node;
    DropReason drop_reason;

    bit<32>    latency;
    bit<24>    depth;
    ticks_t    now;
    bit<8>     marked;

    MirrorId_t    session;
    Origin        clone_origin;
    IsolationKind notice_kind;
    bit<8>        notice_flags;
    bit<32>       notice_value;
}

#endif
