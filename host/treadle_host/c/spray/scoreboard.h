/*
 * What has become of each packet that a queue pair has sent, and when to take one for lost.
 *
 * Sprayed packets overtake each other all the time, so a gap proves nothing. As in TCP's RACK
 * (RFC 8985), a packet is presumed lost once a later transmission has been acknowledged, and it has
 * had as long as that one took, and an allowance for a slower path. The allowance grows whenever
 * such a packet arrives after all, and shrinks when it does not.
 */
#ifndef TREADLE_SPRAY_SCOREBOARD_H
#define TREADLE_SPRAY_SCOREBOARD_H

#include "containers.h"

enum fate { IN_FLIGHT, TO_RESEND, ACKNOWLEDGED };

/* A packet, as of its latest transmission. */
struct record {
    uint64_t sent_ns;
    uint16_t serial, payload_bytes;
    uint8_t entropy;
    uint8_t fate;
    bool was_presumed_lost;
};

struct scoreboard {
    uint64_t acked, sent; /* every packet before the one has been acknowledged, or sent */
    uint64_t flying_bytes; /* on the line, with all headers */
    uint64_t to_resend;    /* how many */
    uint64_t resend_from;  /* none is before this */
    struct ring records;
    struct fifo transmissions; /* oldest first, with some that are no longer in flight */

    uint64_t delivered_sent_ns, delivered_rtt_ns; /* of the latest transmission to be answered */
    uint64_t allowance_ns;
};

/* Returns the record of a packet from `acked` to `sent`, or else NULL. */
struct record *scoreboard_find(const struct scoreboard *, int64_t number);

/* Returns the packet to send next: the oldest to resend, or else a new one. */
uint64_t scoreboard_next(struct scoreboard *);
/* Notes that it has been sent. Returns false when memory is short. */
bool scoreboard_on_send(struct scoreboard *, uint64_t number, struct record);

/* Changes the fate of a packet that has not been acknowledged. */
void scoreboard_settle(struct scoreboard *, uint64_t number, enum fate);
/* Notes that the transmission at `sent_ns` has been answered. */
void scoreboard_on_delivery(struct scoreboard *, uint64_t sent_ns, uint64_t rtt_ns);

/* Finds the packet that has been in flight for longest, if any is. */
bool scoreboard_oldest(struct scoreboard *, uint64_t *number);
/* Returns when that one is to be presumed lost, or UINT64_MAX. `queueing_ns` is the present delay
 * in queues, by which paths may also differ. */
uint64_t scoreboard_loss_deadline_ns(struct scoreboard *, uint64_t queueing_ns);

void scoreboard_free(struct scoreboard *);

#endif
