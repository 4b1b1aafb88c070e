#include "calendar.h"

#include <stdlib.h>

static bool is_before(const struct far_event *a, const struct far_event *b) {
    return a->time_ns != b->time_ns ? a->time_ns < b->time_ns : a->order < b->order;
}

bool calendar_add_far(struct calendar *calendar, struct event *event, uint64_t time_ns) {
    if (calendar->heap_count == calendar->heap_room) {
        size_t room = 2 * calendar->heap_room + 64;
        struct far_event *larger = realloc(calendar->heap, room * sizeof *larger);
        if (!larger)
            return false;
        calendar->heap = larger;
        calendar->heap_room = room;
    }
    struct far_event *heap = calendar->heap, added = {time_ns, calendar->next_order++, event};
    size_t at = calendar->heap_count++;
    for (; at && is_before(&added, &heap[(at - 1) / 2]); at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = added;
    return true;
}

static struct event *take_far(struct calendar *calendar) {
    struct far_event *heap = calendar->heap, moved = heap[--calendar->heap_count];
    struct event *first = heap[0].event;
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < calendar->heap_count; at = child) {
        child += child + 1 < calendar->heap_count && is_before(&heap[child + 1], &heap[child]);
        if (!is_before(&heap[child], &moved))
            break;
        heap[at] = heap[child];
    }
    heap[at] = moved;
    return first;
}

/* The time of the wheel's next event, when the present slot is empty. */
static uint64_t next_on_wheel(struct calendar *calendar) {
    unsigned index = calendar->now_ns % WHEEL_SLOTS, word = index / 64;
    if (!(calendar->used_slots[word] &= ~(1ull << index % 64)))
        calendar->used_words &= ~(1ull << word);
    if (!calendar->used_words)
        return UINT64_MAX;
    uint64_t slots = calendar->used_slots[word] & ~0ull << index % 64;
    if (!slots) {
        uint64_t later_words = calendar->used_words & ~1ull << word;
        word = (unsigned)__builtin_ctzll(later_words ? later_words : calendar->used_words);
        slots = calendar->used_slots[word];
    }
    return calendar->now_ns + (word * 64 + (unsigned)__builtin_ctzll(slots) - index) % WHEEL_SLOTS;
}

bool calendar_advance(struct calendar *calendar, uint64_t until_ns) {
    uint64_t next_ns = next_on_wheel(calendar);
    if (calendar->heap_count && calendar->heap[0].time_ns < next_ns)
        next_ns = calendar->heap[0].time_ns;
    if (next_ns > until_ns) {
        calendar->now_ns = until_ns;
        return false;
    }
    calendar->now_ns = next_ns;

    /* What comes from the heap was added earlier than anything in the slot, so it goes first. */
    struct slot *slot = &calendar->slots[next_ns % WHEEL_SLOTS];
    struct event **place = &slot->first;
    while (calendar->heap_count && calendar->heap[0].time_ns == next_ns) {
        struct event *event = take_far(calendar);
        if (!(event->next = *place))
            slot->last = event;
        *place = event;
        place = &event->next;
    }
    return true;
}
