/*
 * A source's congestion control. Marks set its rate and its bytes in flight, through
 * ../common/share.h. A second window counts rounds, each of which is one data or probe frame that
 * awaits its reports. That one starts slowly, and answers loss and silence.
 */
#ifndef TREADLE_MULTICAST_PACE_H
#define TREADLE_MULTICAST_PACE_H

#include "multicast.h"
#include "share.h"

struct pace {
    const struct multicast_config *config;
    uint64_t rtt_ns, rtt_spread_ns, least_rtt_ns;
    uint64_t next_send_ns;
    struct share share;
    uint64_t sent_bytes;
    uint64_t passed_bytes; /* `sent_bytes` as of the latest round to end: those are in no queue */
    uint32_t in_flight;
    double window;
    double congestion; /* the share of recent round trips that saw loss from congestion */
    bool slow_start;
    struct { /* one round trip: it lasts until a round that was sent within it ends */
        uint64_t began_ns;
        uint32_t most_in_flight;
        bool answered, congested;
    } interval;
};

void pace_init(struct pace *, const struct multicast_config *);
bool pace_has_room(const struct pace *);
/* How many full frames both windows allow. */
uint32_t pace_window(const struct pace *);
uint64_t pace_timeout_ns(const struct pace *);

void pace_on_send(struct pace *, uint32_t bytes, uint64_t now_ns);
void pace_on_report(struct pace *, uint64_t sent_ns, bool marked, uint64_t now_ns);
void pace_on_loss(struct pace *);
/* `sent_bytes` is the field's value just after the round was sent. */
void pace_on_round_end(struct pace *, uint64_t sent_ns, uint64_t sent_bytes, uint64_t now_ns);

#endif
