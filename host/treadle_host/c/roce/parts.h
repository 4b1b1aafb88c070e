/* What the NIC's three parts share: roce.c (the engine), sender.c and receiver.c. */
#ifndef TREADLE_ROCE_PARTS_H
#define TREADLE_ROCE_PARTS_H

#include "frames.h"
#include "line.h"
#include "queue_pairs.h"

/* Less than half of the IPv4 id's range, so that ids still compare correctly when they wrap. */
enum { MAX_PACKETS_IN_FLIGHT = 30000 };

/* An ACK or a CNP, complete except for its ICRC. */
struct reply {
    uint32_t length;
    uint8_t data[ROCE_ACK_BYTES + SELECTIVE_ACK_BYTES + ROCE_MAX_HOPS * HOP_BYTES];
};

TAILQ_HEAD(sender_list, sender);

struct roce {
    struct engine engine;
    struct line line;
    struct sender_list ready;    /* senders that may send now, in turn */
    struct heap paced;           /* senders that wait for their rate */
    struct sender_list awaiting; /* senders that wait for an ACK, soonest timeout first */
    struct fifo replies, completions;
    struct sender *senders;      /* hash tables, by `queue_pair_key` */
    struct receiver *receivers;
    struct sender *recent_sender; /* those that the last packets were for, or NULL */
    struct receiver *recent_receiver;
    struct roce_config config;
    struct nic_counters totals;
    bool is_leaving;
};

void sender_on_ack(struct roce *, const struct roce_packet *, uint64_t now_ns);
void sender_on_cnp(struct roce *, const struct roce_packet *, uint64_t now_ns);
bool senders_next_frame(struct roce *, struct engine_frame *, uint64_t now_ns);
uint32_t senders_list_turns(struct engine *, uint64_t *keys, uint32_t most, uint64_t now_ns);
void senders_on_timer(struct roce *, uint64_t now_ns);
uint64_t senders_deadline_ns(const struct roce *);
void sender_close(struct roce *, struct sender *);

void receiver_on_data(struct roce *, const struct roce_packet *, uint64_t now_ns);
void receivers_repeat_acks(struct roce *);
void receiver_close(struct roce *, struct receiver *);

#endif
