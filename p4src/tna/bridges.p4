/*
 * The headers that exist only inside the chip. Ingress and egress share no metadata, so values
 * reach egress in front of the packet: in bridge headers, or in a clone's mirror header.
 */
#ifndef TREADLE_TNA_BRIDGES_P4
#define TREADLE_TNA_BRIDGES_P4

#include "../common/base.p4"
#include "../common/congestion.p4"

typedef bit<16> number_t;     // a port's number in the fabric file
typedef bit<32> child_set_t;  // a bit for each child in a tree; as wide as a register
typedef bit<32> ticks_t;      // a time, in ticks of 16 ns

// The first byte of every packet that reaches egress. It tells the parser which header follows.
enum bit<8> Origin {
    INGRESS           = 1,
    STACK_CLONE       = 2,
    NOTICE_CLONE      = 3,
    DROP_CLONE        = 4,
    TRIMMED_CLONE     = 5,   // has no other header
    CNP_CAUSE         = 6,   // from ingress too: a packet that is to become a CNP (cnp.p4)
    // These have a hop_clone_h.
    HOP_CLONE         = 8,   // a watched packet, at its last hop
    SAMPLE_CLONE      = 9,   // a packet of a long queue
    SAMPLED_HOP_CLONE = 10,  // both at once
    FULL_QUEUE_CLONE  = 11
}

header origin_h { Origin origin; }

// The bridge headers, which ingress prepends and egress removes.
header bridge_h {
    Origin   origin;
    bit<8>   queue;
    number_t in_port;
    bit<4>   reserved;
    bit<1>   is_multicast;  // the packet has a multicast_bridge_h
    bit<1>   is_flow;       // the packet is subject to isolation and ECN marking
    bit<1>   is_sink;       // ingress was the INT sink, so egress must report this hop
    bit<1>   hears_you;     // the value for the probe that egress will build
}

header flow_bridge_h {
    bit<32> time_high;  // the arrival time, in nanoseconds
    bit<32> time_low;
    ticks_t stamp;      // the arrival time, in ticks
    bit<32> recent_bytes;
    bit<32> flow_hash;
}

header multicast_bridge_h {
    child_set_t addressed;  // every child that leads to a member
    child_set_t children;   // those of them that lead to hosts of the job
    child_set_t child;      // the child that sent the packet, if any
    bit<32>     lanes;      // the list positions of the sending host, and NOTE_ELSEWHERE
    bit<32>     digest;     // a CRC of the source and the member set
    bit<16>     slot;       // the register index at which a report is merged
    bit<8>      tier;
    bit<6>      reserved;
    bit<1>      from_host;
    bit<1>      merges;
}

// The mirror headers. After `origin`, each is laid out like the headers that its clone must leave
// with, so the egress parser can extract it straight into those.
header stack_clone_h {
    Origin  origin;
    bit<32> time_high;
    bit<32> time_low;
}

header hop_clone_h {
    Origin   origin;
    number_t in_port;
    number_t out_port;
    bit<32>  latency;
    bit<8>   queue;
    bit<24>  depth;
    bit<32>  time_high;
    bit<32>  time_low;
}

header notice_clone_h {
    Origin        origin;
    IsolationKind kind;
    bit<8>        flags;
    number_t      port;
    bit<32>       value;
}

header drop_clone_h {
    Origin     origin;
    number_t   in_port;
    number_t   out_port;
    bit<8>     queue;
    DropReason reason;
}

#endif
