/* The containers that sys/queue.h and uthash lack: a ring, a FIFO on it, and a heap of alarms.
 * Each grows as needed, and is empty when it is all zeros. */
#ifndef TREADLE_NIC_CONTAINERS_H
#define TREADLE_NIC_CONTAINERS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* Inlines all that a function calls. It is for those where a packet's path starts. */
#define PACKET_PATH __attribute__((flatten))

#define OWNER_OF(pointer, type, member) ((type *)((char *)(pointer) - offsetof(type, member)))

/* A sliding window of items, each at its position in a stream modulo the capacity. */
struct ring {
    char *items;
    uint64_t capacity;
};

static inline void *ring_at(const struct ring *ring, size_t size, uint64_t position) {
    return ring->items + (position & (ring->capacity - 1)) * size;
}

/* Makes room for positions `first` to `last`. New room is zeros. */
static inline bool ring_reserve(struct ring *ring, size_t size, uint64_t first, uint64_t last) {
    if (last - first < ring->capacity)
        return true;
    struct ring grown = {.capacity = 2};
    while (grown.capacity <= last - first)
        grown.capacity *= 2;
    if (!(grown.items = calloc(grown.capacity, size)))
        return false;
    for (uint64_t position = first; position < first + ring->capacity; position++)
        memcpy(ring_at(&grown, size, position), ring_at(ring, size, position), size);
    free(ring->items);
    *ring = grown;
    return true;
}

struct fifo {
    struct ring ring;
    uint64_t first, end;
};

static inline bool fifo_empty(const struct fifo *fifo) { return fifo->first == fifo->end; }

/* Returns room for a new last item, or NULL when memory is short. */
static inline void *fifo_push(struct fifo *fifo, size_t size) {
    if (!ring_reserve(&fifo->ring, size, fifo->first, fifo->end))
        return NULL;
    return ring_at(&fifo->ring, size, fifo->end++);
}

static inline void *fifo_pop(struct fifo *fifo, size_t size) {
    return fifo_empty(fifo) ? NULL : ring_at(&fifo->ring, size, fifo->first++);
}

/* A binary heap of alarms, soonest at place 1. Place 0 means that an alarm is not set. */
struct alarm {
    uint64_t due_ns;
    size_t place;
};

struct heap {
    struct alarm **alarms;
    size_t capacity, count;
};

static inline bool heap_reserve(struct heap *heap, size_t count) {
    if (count < heap->capacity)
        return true;
    struct alarm **grown = realloc(heap->alarms, 2 * (count + 1) * sizeof *grown);
    if (grown)
        *heap = (struct heap){grown, 2 * (count + 1), heap->count};
    return grown;
}

static inline void heap_put(struct heap *heap, struct alarm *alarm, size_t place) {
    heap->alarms[alarm->place = place] = alarm;
}

static inline void heap_settle(struct heap *heap, struct alarm *alarm, size_t place) {
    struct alarm **alarms = heap->alarms;
    for (; place > 1 && alarm->due_ns < alarms[place / 2]->due_ns; place /= 2)
        heap_put(heap, alarms[place / 2], place);
    for (size_t child; (child = 2 * place) <= heap->count; place = child) {
        child += child < heap->count && alarms[child + 1]->due_ns < alarms[child]->due_ns;
        if (alarms[child]->due_ns >= alarm->due_ns)
            break;
        heap_put(heap, alarms[child], place);
    }
    heap_put(heap, alarm, place);
}

static inline void heap_set(struct heap *heap, struct alarm *alarm, uint64_t due_ns) {
    alarm->due_ns = due_ns;
    heap_settle(heap, alarm, alarm->place ? alarm->place : ++heap->count);
}

static inline void heap_cancel(struct heap *heap, struct alarm *alarm) {
    if (!alarm->place)
        return;
    struct alarm *last = heap->alarms[heap->count--];
    if (last != alarm)
        heap_settle(heap, last, alarm->place);
    alarm->place = 0;
}

#endif
