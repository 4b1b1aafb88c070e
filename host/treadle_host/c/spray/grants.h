/*
 * The receiver's half of receiver-credit congestion control (RCCC). It grants credit to the senders
 * that want some, a few packets to each in turn, no faster than its link can take them. So an
 * incast builds no queue once its first, speculative packets are through.
 *
 * Credit cannot see a bottleneck inside the fabric. So the receiver also grants more slowly while
 * many packets come marked, or trimmed before the last hop.
 */
#ifndef TREADLE_SPRAY_GRANTS_H
#define TREADLE_SPRAY_GRANTS_H

#include <stddef.h>
#include <sys/queue.h>

#include "wire.h"

/* One sender's credit, in bytes on the line since its queue pair opened. */
struct account {
    uint64_t wanted, granted;
    TAILQ_ENTRY(account) turn; /* it has one while it wants more than it has been granted */
};

struct grants {
    TAILQ_HEAD(, account) waiting;
    double next_ns; /* when the credit granted so far will have been used up */

    double share; /* of the link, that the fabric is thought to have room for */
    double marked_share, delivered_share; /* averages: of the packets, and of the link */
    uint32_t packets, marked, trimmed_in_fabric, trimmed_at_last_hop; /* in this period */
    uint64_t delivered_bytes; /* in this period too */
    uint64_t period_ns, period_end_ns;
    uint32_t calm_periods; /* in a row */
    unsigned short random_state[3];
};

void grants_init(struct grants *, const struct spray_config *);

/* Takes note of any packet from a sender: what it wants, and what it met on the way. */
void grants_on_packet(struct grants *, struct account *, const struct spray_config *,
                      const struct packet *, uint64_t now_ns);

/* Returns when grants_next will next give credit, or UINT64_MAX. */
uint64_t grants_deadline_ns(const struct grants *);

/* Returns the account that it has added credit to, or NULL if none is due. It may make up for
 * being called up to `catch_up_ns` late. */
struct account *grants_next(struct grants *, const struct spray_config *, double catch_up_ns,
                            uint64_t now_ns);

#endif
