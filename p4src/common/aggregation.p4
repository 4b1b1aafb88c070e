/*
 * The header for in-network aggregation. Each process (rank) of a job sends a vector up a tree of
 * switches, which add the vectors, and the root sends the sum back down. A lane is one 32-bit
 * element of a vector. A slot is the switch memory in which one packet's worth of lanes is summed.
 *
 *   on a tree:     Ethernet | aggregation | lanes
 *   host to host:  Ethernet | aggregation | IPv4 | lanes      (`direct`; routed as any IPv4 packet)
 */
#ifndef TREADLE_COMMON_AGGREGATION_P4
#define TREADLE_COMMON_AGGREGATION_P4

#include "base.p4"

const bit<16> ETHERTYPE_AGGREGATION = 0x88B5;  // IEEE 802 local experimental 1

enum bit<8> AggregationKind {
    // Up the tree.
    CONTRIBUTION = 1,  // a rank's vector, or a switch's partial sum
    QUERY        = 2,  // has no lanes; asks whether the rank should retransmit its contribution
    // Down the tree.
    RESULT       = 3,  // the sum, multicast to every rank
    ANSWER       = 4,  // the sum again, unicast to a rank that retransmitted its contribution
    RESEND       = 5,  // has no lanes; replies to a query that the rank should retransmit
    // Between hosts only.
    ROLL_CALL    = 6,
    PRESENT      = 7
}

enum bit<6> AggregationOperation {
    SUM = 0,  // modulo 2^32
    MAX = 1,  // every lane must be below 2^31
    OR  = 2   // bitwise
}

const bit<8> SIZE_OF_16_LANES = 128;  // for a switch that has no room for 32

header aggregation_h {
    AggregationKind      kind;
    bit<1>               direct;  // 1 if the hosts do the sum, and switches only route
    bit<1>               marked;  // it met congestion, or a contribution to its sum did
    AggregationOperation operation;
    bit<16>              job;
    bit<32>              epoch;   // raised by the controller to invalidate the job's slots
    bit<32>              round;   // counts the uses of this slot in this epoch
    bit<16>              slot;    // numbered from 0 within each tree
    bit<8>               stripe;  // selects one of the job's trees
    bit<8>               size;    // the lanes that follow divided by 32, or SIZE_OF_16_LANES
    bit<32>              path;    // the ingress ports so far, a byte each, for the reply to
                                  // retrace; in a direct packet, the sender's rank
}

#endif
