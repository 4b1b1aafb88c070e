/*
 * How a switch recognises the packets of a NIC that sprays: one that gives each packet of a flow a
 * path of its own. ../v1model/trimming.p4 says what it does for them.
 *
 * The low byte of such a packet's UDP source port is entropy, and varies from packet to packet. So
 * ECMP hashes the whole port, and everything else that tells flows apart leaves that byte out.
 *
 * The DSCP identifies these packets, since it is in sight even when INT hides the UDP header. The
 * four values are from the pool for local use (RFC 2474), and differ only in two bits.
 */
#ifndef TREADLE_COMMON_SPRAYING_P4
#define TREADLE_COMMON_SPRAYING_P4

const bit<6> DSCP_SPRAYED = 35;  // data, which may be trimmed

// These use the control queue, if they are short enough for it.
@noWarn("unused") const bit<6> DSCP_SPRAYED_CONTROL     = 39;  // ACKs, NACKs and credit
@noWarn("unused") const bit<6> DSCP_TRIMMED             = 43;
@noWarn("unused") const bit<6> DSCP_TRIMMED_AT_LAST_HOP = 47;  // another path would not have helped

#define SPRAYING_DSCP_MASK 0x33
#define IS_SPRAYED(ipv4) (ipv4.dscp & SPRAYING_DSCP_MASK == DSCP_SPRAYED)

// The shortest Ethernet frame. It has the whole of the transport's header.
@noWarn("unused") const bit<16> TRIMMED_FRAME_BYTES = 60;
#define TRIMMED_IPV4_BYTES (TRIMMED_FRAME_BYTES - 14)
#define TRIMMED_UDP_BYTES  (TRIMMED_IPV4_BYTES - 20)

#endif
