/*
 * A NIC for long, lossy links with no flow control. docs/wan.md describes its protocol.
 *
 * All the connections to one peer share that peer's paths, its rate and what is known of its loss.
 * Every packet gets a new number on its path, and ACKs list the numbers that have come. The sender
 * thus learns each packet's fate in one round trip, and makes every decision: the receiver only
 * stores, decodes and acknowledges.
 *
 *   sender.c     connections, and how their messages are cut into blocks and groups
 *   peers.c      the peers' turns and pacing
 *   paths.c      the packets in flight, ACKs, probes, and leaving a path that fails
 *   rate.c       congestion control
 *   parity.c     measures loss, and chooses each group's parity
 *   erasure.c    the Reed-Solomon code, by ISA-L
 *   receiver.c   acknowledges each path's packets
 *   inbox.c      puts messages together, and delivers each connection's in order
 *
 * ../nic/nic.h has what this NIC shares with the others. Several NICs may share an address, each in
 * a `place`. The highest byte of a `queue_pair` is the peer's place.
 */
#ifndef TREADLE_WAN_H
#define TREADLE_WAN_H

#include <stdbool.h>
#include <stdint.h>

#include "nic.h"

#define WAN_UDP_PORT 49149
#define WAN_DATA_OVERHEAD 82 /* a data frame's bytes that are not payload */
#define WAN_MAX_PATHS 16
#define WAN_MAX_GROUP 192 /* data packets that share their parity */
#define WAN_MAX_PARITY 64
#define WAN_PLACE_SHIFT 24

struct wan; /* starts with a struct engine */

enum wan_recovery {
    WAN_ADAPTIVE,         /* as much parity as is worth its time, which may be none */
    WAN_SELECTIVE_REPEAT, /* no parity */
    WAN_ERASURE,          /* `parity` packets for each `group`; what they cannot repair is resent */
    WAN_GO_BACK_N,        /* one path, on which a loss resends all that is in flight */
    WAN_NONE              /* one path, and a message that loses a packet is not delivered */
};

struct wan_config {
    uint64_t mac, gateway_mac;
    uint32_t ip;
    uint8_t place;
    uint32_t partition;     /* it takes only frames that have the same */
    uint64_t rate_bps;      /* the most that it sends to one peer, and what it starts with */
    uint32_t payload_bytes; /* in a full packet */
    uint64_t window_bytes;  /* a cap on the bytes in flight to each peer; 0 for none */
    uint32_t paths;
    uint32_t retries; /* timeouts in a row, on all paths, before a peer's connections fail */
    enum wan_recovery recovery;
    uint32_t group, parity;
    uint64_t resend_after_ns; /* from a lost packet's sending, at least; for comparisons */
    bool live;                /* write payloads and checksums, and allow for late threads */
    uint64_t kept_bytes;      /* the longest message whose bytes it hands over; 0 keeps none */
};

/* What a sender knows of one peer. */
struct wan_peer_status {
    double rate_bps, loss, burst_packets;
    uint64_t round_trip_ns, acked_bytes, parity_packets, rate_cuts, paths_left;
    uint32_t paths_in_use;
    uint64_t log_bytes; /* the memory for its packets in flight, and for those to be resent */
};

/* Returns NULL when memory is short. */
struct wan *wan_new(const struct wan_config *config);
void wan_free(struct wan *nic);

/* Queues a message of zeros, and opens the connection if it is new. For a new peer, `entropy`
 * chooses the paths, and `round_trip_ns` serves until one has been measured. After a `last` message
 * the number must not be used with this peer again. Returns 0 or an errno. */
int wan_send(struct wan *nic, uint32_t peer_ip, uint32_t queue_pair, uint16_t entropy,
             uint64_t round_trip_ns, uint64_t size_bytes, bool last, uint64_t now_ns);

/* The same, for a message of real bytes. They stay the caller's, and must last until it ends. */
int wan_send_bytes(struct wan *nic, uint32_t peer_ip, uint32_t queue_pair, uint16_t entropy,
                   uint64_t round_trip_ns, uint64_t size_bytes, bool last, uint64_t now_ns,
                   const uint8_t *data);

/* Takes the oldest completion. The engine has news whenever one is added. */
bool wan_poll(struct wan *nic, struct nic_completion *completion);
void wan_free_data(uint8_t *data);

/* For a NIC that is about to stop, and so could not repair a lost ACK: repeats each path's last one
 * a few times. Call it until it returns true. The engine has news when they have gone. */
bool wan_leave(struct wan *nic);

/* These return false if there is no such connection, or peer. */
bool wan_sender_status(const struct wan *nic, uint32_t peer_ip, uint32_t queue_pair,
                       struct nic_status *status);
bool wan_peer_status(const struct wan *nic, uint32_t peer_ip, uint8_t place,
                     struct wan_peer_status *status);

/* Returns how many bytes have come on a connection, also of unfinished messages. */
uint64_t wan_received_bytes(const struct wan *nic, uint32_t peer_ip, uint32_t queue_pair);
const struct nic_counters *wan_totals(const struct wan *nic);

/* The size of a connection's two ends together. No loss adds to it. */
uint32_t wan_connection_bytes(void);

#endif
