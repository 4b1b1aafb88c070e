/* Events by time, and then in the order in which they were added. */
#ifndef TREADLE_SIM_HEAP_H
#define TREADLE_SIM_HEAP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define NEVER UINT64_MAX

/* A packet's whole path is inlined into the few functions where it starts, except for what is
 * RARE. Calls would otherwise take a fifth of the simulator's instructions. */
#define PACKET_PATH __attribute__((flatten))
#define RARE __attribute__((noinline))

struct event {
    struct event *next;
    uint8_t kind;
};

struct heap {
    struct heap_item {
        uint64_t time_ns, order;
        struct event *event;
    } *items;
    size_t count, capacity;
    uint64_t next_order;
};

/* Returns false when memory is short. */
RARE bool heap_add(struct heap *heap, struct event *event, uint64_t time_ns);
RARE struct event *heap_take(struct heap *heap);

static inline uint64_t heap_next_ns(const struct heap *heap) {
    return heap->count ? heap->items[0].time_ns : NEVER;
}

#endif
