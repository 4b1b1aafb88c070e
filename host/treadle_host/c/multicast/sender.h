/*
 * The sender's state. messages.c tracks which member still lacks which packet, rounds.c sends
 * frames, and sender.c handles reports and timeouts.
 */
#ifndef TREADLE_MULTICAST_SENDER_H
#define TREADLE_MULTICAST_SENDER_H

#include <stddef.h>
#include <sys/queue.h>

#include "pace.h"
#include "rank.h"

enum {
    /*
     * A message starts with a preamble, which tells each member how many message numbers back its
     * previous message is. This limit keeps that difference within 16 bits.
     */
    MAX_OPEN_MESSAGES = 32768,
    ROUND_HISTORY = 4096,
};

/* What a packet needs for one member. NEED_ANSWER: it has been sent, and a report is awaited. */
enum need { NEED_NOTHING, NEED_DATA, NEED_PROBE, NEED_ANSWER };

/*
 * The delivery of one message to one member. It is settled when it fails, or when the member has
 * acknowledged this message and every earlier one that was sent to it.
 */
struct part {
    struct message *message;
    struct part *next; /* to the same member */
    uint64_t previous; /* the number of the previous message sent to this member */
    uint32_t absent;   /* packets that the member has not acknowledged */
    uint16_t rank, id;
    uint8_t outcome;
    bool settled;
};

struct packet {
    struct message *message; /* may have been freed, once `pending` is 0 */
    STAILQ_ENTRY(packet) link;
    uint32_t index, pending, open_rounds;
    uint32_t data_round; /* the last round that carried its data */
    uint8_t timeouts;    /* consecutive rounds that ended with no report from some member */
    bool queued;
    bool first_pass; /* its data is still being sent for the first time */
    uint8_t needs[]; /* by part */
};

struct message {
    STAILQ_ENTRY(message) link;
    uint64_t number, payload_bytes;
    const uint8_t *payload;
    uint8_t *preamble;
    uint32_t preamble_bytes, epoch;
    uint16_t stride; /* bytes of the message in each packet */
    uint8_t channel;
    bool waiting; /* in the queue of messages with packets that have never been queued */
    uint32_t packet_count;
    uint32_t begun;          /* packets that have been created and queued so far */
    struct packet **packets; /* NULL where every member has it */
    uint32_t part_count, unsettled;
    struct part parts[]; /* by id */
};

/*
 * Another rank. While it is silent or its inbox is full it is suspended: it gets only pings, and
 * the other members carry on.
 */
struct peer {
    struct part *first, *last; /* unsettled, in order */
    TAILQ_ENTRY(peer) link;
    bool suspended, full, ping_due;
    uint32_t failed_tries; /* timeouts, NACKs and pings since its last acknowledgement */
    uint64_t last_report_ns, first_failed_ns, suspended_ns, ping_ns;
};

/* One data or probe frame that was sent, and awaits reports. */
struct round {
    uint64_t message, sent_ns;
    uint64_t sent_bytes; /* the source's total, with this frame */
    uint32_t number, index;
    uint32_t awaited; /* members yet to report; 0 once the round has ended */
    bool merged;      /* the switches merge the members' reports */
};

struct sender {
    struct multicast *self;
    struct peer *peers; /* by rank */
    uint16_t *ids;      /* scratch space, with an entry for each rank */

    uint64_t last_number;
    STAILQ_HEAD(, message) waiting, settled;
    struct message *open[MAX_OPEN_MESSAGES];
    STAILQ_HEAD(, packet) queue; /* packets that need data or a probe sent */

    struct round rounds[ROUND_HISTORY];
    uint32_t oldest_round, next_round;
    struct pace pace;
    bool paced;

    TAILQ_HEAD(, peer) suspended;
    uint64_t ping_ns;
    uint32_t pings_due;
    uint32_t entropy; /* the header field from which switches choose the path */
    uint64_t path_changed_ns;
};

void want_ping(struct sender *, struct peer *, bool wanted);

/* Creates and queues the oldest waiting message's next packet. Returns false if there is none. */
bool begin_packet(struct sender *);
void enqueue(struct sender *, struct packet *);
void dequeue_first(struct sender *);

/* Returns NULL once every member has the packet. */
struct packet *find_packet(const struct sender *, uint64_t message, uint32_t index);
/* The first part whose id is at least `id`. */
uint32_t find_part(const struct message *, uint32_t id);

/* May free the packet. A settled message lasts until it is collected. */
void acknowledge(struct sender *, struct packet *, uint32_t part);
void settle_first(struct sender *, struct peer *, enum multicast_outcome);

#endif
