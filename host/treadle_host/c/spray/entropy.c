#include "entropy.h"

enum {
    MAX_PENALTY = 15,
    WARY_ROUND_TRIPS = 64,
    /* Fewer values than this would crowd a flow on to a few paths, which is worse than a risk. */
    LEAST_TRUSTED_VALUES = 8,
};

static const uint8_t PENALTIES[] = {
    [PATH_MARKED] = 1, [PATH_TRIMMED] = 4, [PATH_LOST] = MAX_PENALTY};

uint8_t entropy_next(struct entropy *entropy, const struct spray_config *config, uint64_t now_ns) {
    for (const uint8_t *value; (value = fifo_pop(&entropy->recycled, sizeof *value));)
        if (entropy->values[*value].delivers)
            return *value;

    bool is_wary = entropy_is_wary(entropy, now_ns) && entropy->delivering >= LEAST_TRUSTED_VALUES;
    for (;;) { /* each round lowers the penalties, so this ends */
        uint8_t value = (uint8_t)entropy->turn;
        entropy->turn = (uint16_t)((entropy->turn + 1) % config->paths);
        if (is_wary && !entropy->values[value].delivers)
            continue;
        if (!entropy->values[value].penalty)
            return value;
        entropy->values[value].penalty--;
    }
}

void entropy_learn(struct entropy *entropy, const struct spray_config *config, uint8_t value,
                   enum path_news news, uint64_t now_ns) {
    bool delivers = news != PATH_LOST;
    entropy->delivering += delivers - entropy->values[value].delivers;
    entropy->values[value].delivers = delivers;
    if (!delivers)
        entropy->wary_until_ns = now_ns + WARY_ROUND_TRIPS * config->base_rtt_ns;

    unsigned penalty = entropy->values[value].penalty + PENALTIES[news];
    entropy->values[value].penalty = penalty < MAX_PENALTY ? penalty : MAX_PENALTY;
    uint8_t *room = news == PATH_CLEAR ? fifo_push(&entropy->recycled, sizeof *room) : NULL;
    if (room)
        *room = value;
}

void entropy_free(struct entropy *entropy) { free(entropy->recycled.ring.items); }
