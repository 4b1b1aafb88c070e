/*
 * Picks each packet's entropy value, and so its path.
 *
 * A value whose packet arrived with no mark is recycled: it is used once more, before any other.
 * So traffic stays on the paths that have room for it, as in REPS (Bonato et al., "Recycled Entropy
 * Packet Spraying"). With none to recycle, the values take turns, and one that has met congestion
 * sits out some of its turns.
 *
 * A packet that vanishes, instead of being trimmed, suggests a dead link, and any value that has
 * not been tried may lead there too. So for a while only those that have delivered take turns.
 */
#ifndef TREADLE_SPRAY_ENTROPY_H
#define TREADLE_SPRAY_ENTROPY_H

#include "containers.h"
#include "spray.h"

enum path_news { PATH_CLEAR, PATH_MARKED, PATH_TRIMMED, PATH_LOST };

struct entropy {
    struct fifo recycled;
    uint64_t wary_until_ns;
    uint16_t turn, delivering; /* the next value in turn, and how many have `delivers` */
    struct {
        uint8_t penalty : 7; /* the turns that it must still sit out */
        bool delivers : 1;   /* its last packet reached the receiver */
    } values[SPRAY_MAX_PATHS];
};

static inline bool entropy_is_wary(const struct entropy *entropy, uint64_t now_ns) {
    return now_ns < entropy->wary_until_ns;
}

/* Returns a value below `config->paths`. */
uint8_t entropy_next(struct entropy *, const struct spray_config *, uint64_t now_ns);
void entropy_learn(struct entropy *, const struct spray_config *, uint8_t value, enum path_news,
                   uint64_t now_ns);
void entropy_free(struct entropy *);

#endif
