/*
 * The events to come, by time and then in the order in which they were added.
 *
 * Nearly all are due within a link's delay. Those go on a wheel with a slot for each nanosecond,
 * at a cost that does not grow with their number. The rest wait in a heap.
 */
#ifndef TREADLE_SIM_CALENDAR_H
#define TREADLE_SIM_CALENDAR_H

#include "heap.h"

enum { WHEEL_SLOTS = 64 * 64, CACHE_LINE = 64 };

struct calendar {
    uint64_t now_ns;
    struct slot {
        struct event *first, *last;
    } slots[WHEEL_SLOTS];
    /* A bit for each slot that has events, and a bit for each word of those bits that is not 0. */
    uint64_t used_words, used_slots[WHEEL_SLOTS / 64];
    struct heap far;
};

uint64_t calendar_next_ns(struct calendar *calendar);

/* Advances to the next event. If none is due by `until_ns`, stops there and returns false. */
RARE bool calendar_advance(struct calendar *calendar, uint64_t until_ns);

/* `time_ns` is not in the past. Returns false when memory is short. */
static inline bool calendar_add(struct calendar *calendar, struct event *event, uint64_t time_ns) {
    if (time_ns - calendar->now_ns >= WHEEL_SLOTS)
        return heap_add(&calendar->far, event, time_ns);
    unsigned index = time_ns % WHEEL_SLOTS;
    struct slot *slot = &calendar->slots[index];
    event->next = NULL;
    if (slot->first) {
        slot->last->next = event;
    } else {
        slot->first = event;
        calendar->used_slots[index / 64] |= 1ull << index % 64;
        calendar->used_words |= 1ull << index / 64;
    }
    slot->last = event;
    return true;
}

/* The usual case of calendar_advance: the next event is in the same word of `used_slots`. */
static inline bool calendar_step(struct calendar *calendar, uint64_t until_ns) {
    unsigned index = calendar->now_ns % WHEEL_SLOTS;
    uint64_t later = (calendar->used_slots[index / 64] &= ~(1ull << index % 64)) >> index % 64;
    if (!later)
        return false;
    uint64_t next_ns = calendar->now_ns + (unsigned)__builtin_ctzll(later);
    if (next_ns > until_ns || next_ns >= heap_next_ns(&calendar->far))
        return false;
    calendar->now_ns = next_ns;
    return true;
}

/* Takes the next event that is due by `until_ns`, or returns NULL. */
static inline struct event *calendar_take(struct calendar *calendar, uint64_t until_ns) {
    if (!calendar->slots[calendar->now_ns % WHEEL_SLOTS].first &&
        !calendar_step(calendar, until_ns) && !calendar_advance(calendar, until_ns))
        return NULL;
    struct slot *slot = &calendar->slots[calendar->now_ns % WHEEL_SLOTS];
    struct event *event = slot->first;
    slot->first = event->next;
    const struct slot *following = &calendar->slots[(calendar->now_ns + 1) % WHEEL_SLOTS];
    const char *next = (const char *)(event->next ? event->next : following->first);
    __builtin_prefetch(next);
    __builtin_prefetch(next + CACHE_LINE);
    return event;
}

#endif
