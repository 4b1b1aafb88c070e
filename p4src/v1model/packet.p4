/*
 * All that the pipeline knows of one packet: its headers, in wire order, and its metadata.
 */
#ifndef TREADLE_PACKET_P4
#define TREADLE_PACKET_P4

#include "../common/aggregation.p4"
#include "../common/base.p4"
#include "../common/congestion.p4"
#include "../common/liveness.p4"
#include "../common/multicast.p4"
#include "../common/telemetry.p4"

// Ports with no cable.
const port_t PORT_NOTICES = 507;  // where egress sends ingress its news of a queue
const port_t PORT_PACER = 508;  // a slow loop that turns one seed packet into ticks
const port_t PORT_EVENT = 509;
const port_t PORT_CPU   = 510;

// Clone sessions.
const bit<32> SESSION_CPU     = 1;
const bit<32> SESSION_REPORTS = 2;
const bit<32> SESSION_NOTICES = 3;

// Field lists: what a clone or a recirculated packet keeps of its metadata.
const bit<8> KEEP_NOTHING = 0;
const bit<8> KEEP_REPORT  = 1;
const bit<8> KEEP_NOTICE  = 2;
const bit<8> KEEP_TIME    = 3;
const bit<8> KEEP_LOSS    = 4;

// Values of standard_metadata.instance_type.
const bit<32> INSTANCE_RECIRCULATED = 4;

// Which of a watched flow's packets are reported.
enum bit<2> Watch { NONE = 0, EVERY = 1, CHANGES = 2 }

// What a clone for SESSION_REPORTS is to become.
enum bit<2> ReportKind { STACK = 0, HOP = 1, DROP = 2 }

header ipv4_options_h { varbit<320> data; }
header int_stack_h    { varbit<(32 * INT_MAX_STACK_WORDS)> data; }

// 64 lanes, which make the widest field that BMv2 allows.
typedef bit<2048> lanes_t;
header lanes_h      { lanes_t lanes; }
header half_lanes_h { bit<1024> lanes; }

struct headers_t {
    packet_out_h   packet_out;
    packet_in_h    packet_in;

    ethernet_h     report_ethernet;
    ipv4_h         report_ipv4;
    udp_h          report_udp;
    report_group_h report_group;
    report_h       report;
    report_hop_h   report_hop;
    report_drop_h  report_drop;
    int_long_h     report_time;

    ethernet_h     ethernet;
    isolation_h    isolation;

    event_h        event;
    probe_h        probe;
    link_report_h  link_report;
    loss_report_h  loss_report;

    arp_h          arp;

    aggregation_h  aggregation;
    half_lanes_h   half_lanes;
    lanes_h        lanes3;
    lanes_h        lanes2;
    lanes_h        lanes1;
    lanes_h        lanes0;

    bier_detour_h        bier_detour;
    bier_h               bier;
    bier_member_h[MULTICAST_MAX_LIST] bier_members;
    bier_block_h         bier_block;
    bier_bitstring_h     bier_bitstring;
    multicast_h          multicast;
    multicast_feedback_h multicast_feedback;

    ipv4_h         ipv4;
    ipv4_options_h ipv4_options;
    udp_h          int_udp;
    int_shim_h     int_shim;
    int_md_h       int_md;
    int_word_h     int_node;
    int_ports_h    int_ports;
    int_word_h     int_latency;
    int_queue_h    int_queue;
    int_long_h     int_ingress_time;
    int_long_h     int_egress_time;
    int_long_h     int_level2_ports;
    int_word_h     int_utilisation;
    int_word_h     int_buffer;
    int_load_h     int_load;
    int_stack_h    int_stack;
    transport_h    transport;
}

// Where a switch is in the hierarchy of endpoint ids.
struct multicast_place_t {
    bit<2>  tier;
    bit<8>  pod;
    bit<8>  leaf;
    bit<16> first;       // the lowest id under it, less one
    bit<8>  child_bits;  // each child has 2^child_bits ids
    bit<8>  child_count;
    bit<8>  run_length;  // an eighth of the children, rounded up
    bit<8>  buckets;     // of uplinks
}

struct metadata_t {
    // The port on which the packet came.
    Role       in_role;
    bit<32>    in_peer;  // an endpoint id or a node id, as the role says

    // The port on which it leaves. Set in egress.
    Role       out_role;
    bit<32>    out_rate_mbps;
    bit<16>    out_mtu;
    bit<32>    out_sent_bytes;  // before this packet, modulo 2^32
    bit<32>    out_sent_packets;
    node_t     node;

    bit<16>    entropy;    // the transport ports, folded
    bit<32>    flow_hash;  // the same on every switch, with INT or without
    bit<32>    hash_salt;  // different on every switch
    bit<32>    flowlet;    // varies the path of a flow's bursts
    DropReason drop_reason;

    multicast_place_t multicast;
    children_t        multicast_children;  // that egress lets a copy through to
    children_t        multicast_cut_off;   // that the detour copy is for

    bool       is_flow;       // it may be isolated and marked
    bool       is_messenger;  // it may cause an isolation message
    bool       marked;
    bit<32>    recent_bytes;  // of its flow
    bit<32>    stamp;

    @field_list(KEEP_NOTICE) bit<8>  notice_kind;
    @field_list(KEEP_NOTICE) bit<1>  notice_filling;
    @field_list(KEEP_NOTICE) port_t  notice_port;
    @field_list(KEEP_NOTICE) bit<32> notice_value;
    @field_list(KEEP_TIME)   bit<32> notice_time;  // recirculation clears the timestamps

    Watch      watch;
    bool       is_sink;
    bool       stack_reported;

    @field_list(KEEP_LOSS) port_t  loss_port;
    @field_list(KEEP_LOSS) bit<32> loss_received;
    @field_list(KEEP_LOSS) bit<32> loss_discarded;

    @field_list(KEEP_REPORT) bit<2>  report_kind;
    @field_list(KEEP_REPORT) bit<1>  report_tracked;
    @field_list(KEEP_REPORT) bit<1>  report_congested;
    @field_list(KEEP_REPORT) bit<1>  report_same_stack;
    @field_list(KEEP_REPORT) bit<8>  report_reason;
    @field_list(KEEP_REPORT) bit<16> report_ingress_port;
    @field_list(KEEP_REPORT) bit<16> report_egress_port;
    @field_list(KEEP_REPORT) bit<32> report_latency;
    @field_list(KEEP_REPORT) queue_t report_queue;
    @field_list(KEEP_REPORT) bit<19> report_depth;
    @field_list(KEEP_REPORT) bit<48> report_ingress_time;
}

#define SET_NOTICE(kind, port, value, filling) \
    meta.notice_kind = (bit<8>)kind; meta.notice_port = port; \
    meta.notice_value = value; meta.notice_filling = filling

#endif
