/* What the NIC's three parts share: spray.c (the engine), sender.c and receiver.c. */
#ifndef TREADLE_SPRAY_PARTS_H
#define TREADLE_SPRAY_PARTS_H

#include "grants.h"
#include "queue_pairs.h"
#include "window.h"

struct spray {
    struct engine engine;
    struct line line;
    struct fifo control_frames, completions;

    struct sender *senders; /* a hash table, by `queue_pair_key` */
    TAILQ_HEAD(, sender) ready; /* senders that may send now, in turn */
    struct heap alarms;         /* of the senders that wait for an answer */
    const struct window_algorithm *algorithm;

    struct receiver *receivers; /* likewise */
    struct sender *recent_sender; /* those that the last packets were for, or NULL */
    struct receiver *recent_receiver;
    TAILQ_HEAD(, receiver) holding; /* receivers that hold an ACK back, soonest due first */
    struct grants grants;

    struct spray_config config;
    struct nic_counters totals;
};

static inline uint64_t earlier(uint64_t one_ns, uint64_t other_ns) {
    return one_ns < other_ns ? one_ns : other_ns;
}

static inline uint64_t later(uint64_t one_ns, uint64_t other_ns) {
    return one_ns > other_ns ? one_ns : other_ns;
}

/* The longest that a receiver waits for more packets to acknowledge together. */
static inline uint64_t ack_delay_ns(const struct spray *nic) { return nic->config.base_rtt_ns / 4; }

/* Queues any packet but DATA. It returns the frame, for an ACK's bitmap to be filled in, or NULL
 * when memory is short: the packet is then as if lost. */
uint8_t *send_control(struct spray *, const struct packet *);

void sender_on_reply(struct spray *, const struct packet *, uint64_t now_ns);
bool senders_next_frame(struct spray *, struct engine_frame *, uint64_t now_ns);
uint32_t senders_list_turns(struct engine *, uint64_t *keys, uint32_t most, uint64_t now_ns);
void senders_on_timer(struct spray *, uint64_t now_ns);
uint64_t senders_deadline_ns(const struct spray *);
void senders_close(struct spray *);

void receiver_on_packet(struct spray *, const struct packet *, uint64_t now_ns);
void receivers_on_timer(struct spray *, uint64_t now_ns);
uint64_t receivers_deadline_ns(const struct spray *);
void receivers_close(struct spray *);

#endif
