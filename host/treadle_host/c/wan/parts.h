/* The WAN NIC's state, and what its files call of each other. */
#ifndef TREADLE_WAN_PARTS_H
#define TREADLE_WAN_PARTS_H

#include <sys/param.h>

#include "line.h"
#include "queue_pairs.h"
#include "rate.h"
#include "wire.h"

enum {
    RUN_PACKETS = 32,       /* sent in a row by one connection, and on one path before an ACK */
    MAX_STRIDE = 16,        /* groups that are interleaved in a block */
    MESSAGES_AHEAD = 65536, /* of a connection's oldest unfinished one */
};

/* A stretch of a message whose groups are interleaved, so that they share a burst of losses. Its
 * packets count from 0: first the data, and then the parity, a row for all groups at a time. */
struct block {
    struct outgoing *message; /* NULL once the peer has all the groups */
    uint32_t first;           /* the message's packet with which it starts */
    uint16_t count, sent;     /* its data packets; those of both kinds that have been sent once */
    uint8_t stride, parity, open_groups;
    uint32_t references; /* from its connection, and from transmissions */
    struct {
        uint16_t missing; /* packets that must still be acknowledged */
        uint8_t spare;    /* those that may still be lost */
    } groups[MAX_STRIDE];
};

/* One sending of a packet. A probe has no block. */
struct transmission {
    struct block *block;
    uint64_t sent_ns;
    uint16_t packet;
    bool is_last; /* something may end with it, so it asks for an ACK at once */
};

struct path {
    /* LEAVING until its data is settled. Then it has a new port, and is SILENT until an ACK. */
    enum { PATH_IN_USE, PATH_LEAVING, PATH_SILENT } state;
    uint16_t source_port;
    struct fifo log; /* the transmissions in flight, each at its number */
    uint32_t data_in_flight;
    uint64_t sent_ns, probe_gap_ns;
    bool lost_last;
    uint64_t least_round_trip_ns[2]; /* in the present stretch of time, and in the one before */
    uint64_t queue_ns; /* the least delay in queues of the present interval, or UINT64_MAX */
    uint32_t delays, marked; /* `delays` counts the present interval's */
    struct losses recent;
};

/* Another NIC, as a destination. */
struct peer {
    uint64_t key;
    UT_hash_handle hh;
    TAILQ_ENTRY(peer) turn;
    bool has_turn;
    struct alarm pace, tick;

    TAILQ_HEAD(, connection) sending;
    LIST_HEAD(, connection) connections;
    uint32_t sending_count, run;
    uint64_t unsent_packets;
    struct fifo resends; /* of transmissions */

    struct path paths[WAN_MAX_PATHS];
    uint32_t path, path_run, probes_wanted, entropy;
    uint64_t in_flight;
    uint64_t round_trip_ns, deviation_ns, stretch_began_ns, heard_ns;
    uint64_t newest_answered_ns; /* when the last of the acknowledged packets was sent */
    uint32_t timeouts; /* in a row, with no ACK on any path */

    struct rate rate;
    struct line line;
    struct interval interval;
    struct losses history;
    uint64_t acked_bytes, parity_packets, paths_left;
};

struct wan {
    struct engine engine;
    struct wan_config config;
    struct nic_counters totals;
    struct fifo completions;

    struct peer *peers;
    struct connection *connections;
    TAILQ_HEAD(, peer) turns;
    struct heap paces, ticks;

    struct source *sources;
    struct inbox *inboxes;
    struct fifo acks_due; /* of pointers to a source's path */
    bool is_leaving;
};

static inline uint64_t peer_key(uint32_t ip, uint8_t place) {
    return queue_pair_key(ip, (uint32_t)place << WAN_PLACE_SHIFT);
}

/* Returns a packet that has the addresses of the peer or connection `key`. */
static inline struct packet packet_to(uint64_t key, enum packet_kind kind) {
    return (struct packet){.kind = kind,
                           .peer_ip = (uint32_t)(key >> 32),
                           .peer_place = (uint8_t)(key >> WAN_PLACE_SHIFT),
                           .queue_pair = key & ((1 << WAN_PLACE_SHIFT) - 1)};
}

/* peers.c */
struct peer *peer_find(const struct wan *nic, uint32_t ip, uint8_t place);
struct peer *peer_open(struct wan *nic, uint32_t ip, uint8_t place, uint16_t entropy,
                       uint64_t round_trip_ns);
void peer_give_turn(struct wan *nic, struct peer *peer);
double peer_packets_a_round_trip(const struct wan *nic, const struct peer *peer);
bool peers_next_frame(struct wan *nic, struct engine_frame *frame, uint64_t now_ns);
void peers_on_timer(struct wan *nic, uint64_t now_ns);
void peers_close(struct wan *nic);

/* paths.c */
void paths_open(const struct wan *nic, struct peer *peer);
struct path *paths_choose(const struct wan *nic, struct peer *peer);
bool path_record(struct peer *peer, struct path *path, struct transmission sent,
                 struct packet *packet);
void paths_on_ack(struct wan *nic, struct peer *peer, const struct packet *ack, uint64_t now_ns);
void paths_on_tick(struct wan *nic, struct peer *peer, uint64_t now_ns);
void paths_forget(struct peer *peer);

/* sender.c */
bool sender_next(struct wan *nic, struct peer *peer, struct transmission *next, uint64_t now_ns);
bool sender_fill(struct wan *nic, const struct transmission *next, struct packet *packet,
                 struct engine_frame *frame);
void sender_on_acked(struct wan *nic, const struct transmission *acked, uint64_t now_ns);
void sender_on_lost(struct wan *nic, struct peer *peer, const struct transmission *lost,
                    uint64_t now_ns);
void sender_fail(struct wan *nic, struct peer *peer, uint64_t now_ns);
void senders_close(struct wan *nic);
void block_release(struct block *block);
uint32_t sender_connection_bytes(void);

/* receiver.c and inbox.c */
void receiver_on_packet(struct wan *nic, const struct packet *packet, uint64_t now_ns);
bool receiver_next_ack(struct wan *nic, struct engine_frame *frame);
void receiver_repeat_acks(struct wan *nic);
void receivers_close(struct wan *nic);
bool inbox_take(struct wan *nic, const struct packet *packet, uint64_t now_ns);
void inboxes_close(struct wan *nic);
uint32_t inbox_bytes(void);

#endif
