#include "calendar.h"

static uint64_t next_on_wheel(struct calendar *calendar) {
    unsigned index = calendar->now_ns % WHEEL_SLOTS, word = index / 64;
    if (calendar->slots[index].first)
        return calendar->now_ns;
    if (!(calendar->used_slots[word] &= ~(1ull << index % 64)))
        calendar->used_words &= ~(1ull << word);
    if (!calendar->used_words)
        return NEVER;
    uint64_t slots = calendar->used_slots[word] & ~0ull << index % 64;
    if (!slots) {
        uint64_t later_words = calendar->used_words & ~1ull << word;
        word = (unsigned)__builtin_ctzll(later_words ? later_words : calendar->used_words);
        slots = calendar->used_slots[word];
    }
    return calendar->now_ns + (word * 64 + (unsigned)__builtin_ctzll(slots) - index) % WHEEL_SLOTS;
}

uint64_t calendar_next_ns(struct calendar *calendar) {
    uint64_t near_ns = next_on_wheel(calendar), far_ns = heap_next_ns(&calendar->far);
    return near_ns < far_ns ? near_ns : far_ns;
}

bool calendar_advance(struct calendar *calendar, uint64_t until_ns) {
    uint64_t next_ns = calendar_next_ns(calendar);
    if (next_ns > until_ns) {
        calendar->now_ns = until_ns;
        return false;
    }
    calendar->now_ns = next_ns;

    /* What comes from the heap was added earlier than anything in the slot, so it goes first. */
    struct slot *slot = &calendar->slots[next_ns % WHEEL_SLOTS];
    struct event **place = &slot->first;
    while (heap_next_ns(&calendar->far) == next_ns) {
        struct event *event = heap_take(&calendar->far);
        if (!(event->next = *place))
            slot->last = event;
        *place = event;
        place = &event->next;
    }
    return true;
}
