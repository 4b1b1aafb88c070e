/* Which of a queue pair's packets have reached the receiver, as a bitmap from the first gap on. */
#ifndef TREADLE_SPRAY_ARRIVALS_H
#define TREADLE_SPRAY_ARRIVALS_H

#include "containers.h"
#include "wire.h"

struct arrivals {
    uint64_t expected; /* every packet before this one has come */
    uint64_t end;      /* none from this one on has */
    struct ring words; /* word w has a bit for each packet from 64 w */
};

/* `index` must be from that of `expected` to that of the last packet before `end`. */
static inline uint64_t *arrivals_word(const struct arrivals *arrivals, uint64_t index) {
    return ring_at(&arrivals->words, sizeof(uint64_t), index);
}

static inline bool arrivals_has(const struct arrivals *arrivals, uint64_t number) {
    if (number < arrivals->expected || number >= arrivals->end)
        return number < arrivals->expected;
    return *arrivals_word(arrivals, number / WORD_BITS) >> number % WORD_BITS & 1;
}

/* Adds a packet that had not come. Returns false when memory is short. */
static inline bool arrivals_add(struct arrivals *arrivals, uint64_t number) {
    uint64_t index = number / WORD_BITS;
    if (!ring_reserve(&arrivals->words, sizeof(uint64_t), arrivals->expected / WORD_BITS, index))
        return false;
    *arrivals_word(arrivals, index) |= UINT64_C(1) << number % WORD_BITS;
    if (arrivals->end <= number)
        arrivals->end = number + 1;
    while (arrivals_has(arrivals, arrivals->expected))
        if (++arrivals->expected % WORD_BITS == 0) /* the ring will use that word again */
            *arrivals_word(arrivals, arrivals->expected / WORD_BITS - 1) = 0;
    return true;
}

#endif
