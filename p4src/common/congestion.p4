/*
 * The messages of congestion isolation, and what the switch knows of RoCE (RDMA over Converged
 * Ethernet). ../v1model/congestion.p4 explains the mechanism.
 *
 *   message:  Ethernet | isolation | the start of the packet that caused it
 *
 * LOAD, PROGRESS and SLOW_SENDER stay inside a switch. ISOLATE is also sent to the upstream switch.
 * The EtherType is that of IEEE 802.1Qcz, but the fields are Treadle's own.
 */
#ifndef TREADLE_COMMON_CONGESTION_P4
#define TREADLE_COMMON_CONGESTION_P4

#include "base.p4"

const bit<16> ETHERTYPE_ISOLATION = 0x89A2;

const bit<2> ECN_NOT_CAPABLE = 0;
const bit<2> ECN_CONGESTED   = 3;

// ACKs and congestion notification packets (CNPs) have this DSCP, and use the control queue. The
// size limit keeps bulk data out of that queue.
const bit<6>  DSCP_FEEDBACK      = 48;
const bit<32> FEEDBACK_MAX_BYTES = 320;

const bit<32> ISOLATION_MESSAGE_BYTES = 70;  // includes 48 bytes of the packet that caused it

// The kind also says what the header's `value` field holds.
enum bit<8> IsolationKind {
    LOAD        = 1,  // a threshold: isolate flows to `port` that have recently sent so many bytes
    PROGRESS    = 2,  // a timestamp: all of `port`'s isolated packets up to then have been sent
    ISOLATE     = 3,  // the hash of a flow to isolate
    SLOW_SENDER = 4   // unused: the message leaves by `port` as a CNP
}

// The bits of a message's `flags`. In PROGRESS and LOAD they describe the port's congesting queue.
const bit<8> HAS_BACKLOG  = 0x01;
const bit<8> IS_LONG      = 0x02;  // PFC (priority flow control) may soon pause its senders
const bit<8> IS_MOVING    = 0x04;  // PFC has not paused it lately
const bit<8> IS_DRAINING  = 0x08;
const bit<8> IS_SURGING   = 0x10;  // it fills at a multiple of the port's rate, as in an incast
const bit<8> SLOWS_SENDER = 0x20;  // in ISOLATE: the flow's sender must also slow down

// How the depth of a congesting queue has changed recently. The trend selects the ECN marking
// curve. It is NONE if PFC has recently paused the queue, and for packets of all other queues.
enum bit<2> Trend {
    NONE     = 0,
    DRAINING = 1,
    HOLDING  = 2,  // steady, or growing slowly
    SURGING  = 3
}

header isolation_h {
    IsolationKind kind;
    bit<8>        flags;
    bit<16>       port;
    bit<32>       value;
}

const bit<16> UDP_PORT_ROCE = 4791;
const bit<8>  OPCODE_ACK    = 0x11;
const bit<8>  OPCODE_CNP    = 0x81;
const bit<8>  BTH_BECN      = 0x40;  // backward explicit congestion notification
const bit<16> CNP_UDP_BYTES = 40;
const bit<16> CNP_IP_BYTES  = 60;

// RoCE's base transport header (BTH), which follows UDP.
header bth_h {
    bit<8>  opcode;
    bit<8>  flags;
    bit<16> partition;
    bit<8>  notifications;
    bit<24> queue_pair;  // by the number that the packet's destination gave it
    bit<32> sequence;
}

// The rest of a CNP: 16 reserved bytes, and the invariant CRC (ICRC).
header cnp_h {
    bit<128> zeros;
    bit<32>  icrc;
}

// What the ICRC of a switch's CNP covers: 8 bytes of ones and then the packet from its IPv4 header
// on, with ones in the fields that may change on the way. The CRC is sent low byte first.
#define CNP_ICRC_FIELDS(ipv4, source_port, bth)                                               \
    32w0xFFFFFFFF, 32w0xFFFFFFFF, 16w0x45FF, CNP_IP_BYTES, 32w0x4000 /* don't fragment */,    \
    8w0xFF, PROTOCOL_UDP, 16w0xFFFF, ipv4.source, ipv4.destination,                           \
    source_port, UDP_PORT_ROCE, CNP_UDP_BYTES, 16w0xFFFF,                                     \
    OPCODE_CNP, 8w0, bth.partition, 8w0xFF, bth.queue_pair, 32w0, 32w0, 32w0, 32w0, 32w0
#define BYTES_REVERSED(word) word[7:0] ++ word[15:8] ++ word[23:16] ++ word[31:24]

#endif
