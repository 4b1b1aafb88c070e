#include "parity.h"

#include <math.h>

static const double LATE_MESSAGES = 1e-4;
/* A burst that spans two paths' runs counts as two, and only about a hundred are remembered. */
static const double BURST_MARGIN = 1.5;
static const struct losses PRIOR = {.packets = 300, .lost = 3, .bursts = 0.375};
static const struct losses MEMORY = {.packets = 4e6, .lost = 1024};

void losses_learn(struct losses *history, const struct losses *recent) {
    double kept = fmin(1, fmin(MEMORY.packets / (history->packets + recent->packets),
                               MEMORY.lost / (history->lost + recent->lost)));
    *history = (struct losses){kept * (history->packets + recent->packets),
                               kept * (history->lost + recent->lost),
                               kept * (history->bursts + recent->bursts)};
}

double losses_share(const struct losses *history) {
    return (history->lost + PRIOR.lost) / (history->packets + PRIOR.packets);
}

double losses_burst_packets(const struct losses *history) {
    return (history->lost + PRIOR.lost) / (history->bursts + PRIOR.bursts);
}

/* The chance that a group loses more than `parity` packets. Its bursts come at random, and each
 * goes on with the chance `lasts`. That is the Polya-Aeppli distribution. */
static double chance_of_more_losses(uint32_t parity, double bursts, double lasts) {
    double before = 0, exactly = exp(-bursts), more = -expm1(-bursts);
    for (uint32_t lost = 1; lost <= parity; lost++) {
        double next = ((2 * lasts * (lost - 1) + bursts * (1 - lasts)) * exactly -
                       lasts * lasts * (lost - 2.0) * before) / lost;
        before = exactly;
        more -= exactly = next;
    }
    return more;
}

uint32_t parity_choose(const struct losses *history, const struct parity_request *request) {
    double share = losses_share(history);
    double burst_packets = 1 + BURST_MARGIN * (losses_burst_packets(history) - 1);
    double lasts = pow(1 - 1 / burst_packets, request->stride);
    double allowed = LATE_MESSAGES / request->groups / pow(share, request->free_resends);
    uint32_t parity = 0;
    while (parity < request->most &&
           chance_of_more_losses(parity, (request->size + parity) * share * (1 - lasts), lasts) >
               allowed)
        parity++;
    return parity;
}
