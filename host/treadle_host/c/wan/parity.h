/*
 * Measures a peer's random loss, and chooses how much parity a group gets.
 *
 * A resend costs a round trip, but only if the connection has nothing else to send meanwhile. So
 * parity goes on the last round trips' worth of data: enough that about one message in 10,000
 * still waits for a resend. Losses are taken to come in bursts of geometric length.
 */
#ifndef TREADLE_WAN_PARITY_H
#define TREADLE_WAN_PARITY_H

#include <stdint.h>

struct losses {
    double packets, lost, bursts;
};

/* Adds recent counts to the history, and lets the oldest fade. */
void losses_learn(struct losses *history, const struct losses *recent);

/* Both are pessimistic while little has been seen. */
double losses_share(const struct losses *history);
double losses_burst_packets(const struct losses *history);

struct parity_request {
    uint32_t size, stride; /* of the group */
    double groups;         /* how many of the message's groups are sent in one round trip */
    uint32_t free_resends; /* the round trips until the connection has sent all that it has */
    uint32_t most;
};

uint32_t parity_choose(const struct losses *history, const struct parity_request *request);

#endif
