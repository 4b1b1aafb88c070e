/* A switch's internal structures, which the runtime and translated programs share. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "tna.h"
#include "v1model.h"

/* The start of every program's header vector: the struct of a packet's headers and metadata. */
struct tsw_context {
    tsw_frame payload; /* the bytes that the parser has not taken */
    u16 arrival_port;
    bool exit; /* an action has run P4's `exit` */
    u8 abort;  /* a tsw_reason to drop the packet for, or 0 */
    tsw_switch *sw;
    struct tsw_table *tables;
    void **arrays;
    union {
        struct { /* v1model */
            tsw_carried carried;
            tsw_stage_metadata stage;
            tsw_requests requests;
        };
        tna_metadata tna;
    };
};

/* The start of the data that a packet's copies share. Most packets have only one copy, so one
 * tsw_packet is part of the same allocation. */
typedef struct tsw_body {
    tsw_packet first;
    u32 references;
    struct tsw_spares *home; /* where it goes when it is free, or NULL for the heap */
} tsw_body;

/* Free bodies of one size. Taking one is much quicker than malloc. */
typedef struct tsw_spares {
    tsw_packet *first;
    u32 count;
} tsw_spares;

enum { TSW_SPARE_SIZES = 16 /* in cache lines */, TSW_MOST_SPARES = 64 };

typedef enum { TSW_EXACT, TSW_PREFIX, TSW_TERNARY } tsw_match_kind;

/* A table's layout, which is fixed at compile time. A key is a little-endian array of words. */
typedef struct {
    tsw_match_kind kind;
    u32 call_words, key_words;
    u32 prefix_word, prefix_shift, prefix_width; /* where TSW_PREFIX has its field */
    u32 range_count;
    const u64 *range_masks; /* key_words for each range field */
    bool has_direct;        /* each entry has a tsw_direct for each pipe */
} tsw_shape;

/* A header's state. A REMOVED one is invalid, but egress can still read it, as on BMv2. */
enum { ABSENT, VALID, REMOVED };

struct tsw_program {
    const tsw_architecture *architecture;
    size_t context_size, max_header_bytes;
    u32 table_count, array_count;
    const tsw_shape *shapes;
    const size_t *array_bytes;
    tna_program tna;
};

struct tsw_switch {
    const tsw_program *active; /* NULL until tsw_activate, and then the same as `program` */
    tsw_context *context, *spare;
    tsw_hooks hooks;
    tsw_options options;
    u64 now_ns, random;
    u64 generator_due_ns; /* UINT64_MAX if a packet generator has nothing to do */
    u64 port_epoch; /* changes with any port's state */
    u32 loops;      /* resubmissions, recirculations and egress clones of this packet so far */
    bool tracing;
    u8 *out, *recirculated; /* frame buffers */
    tsw_spares spare_bodies[TSW_SPARE_SIZES];

    const tsw_program *program;
    struct tsw_table *tables; /* those of the first pipe, then the second's, and so on */
    void **arrays;            /* likewise */
    u8 *array_memory;
    struct tsw_table **scopes; /* for each of `tables`, the copy that its pipe looks in */
    void *chip;
    const tsw_replicas **multicast_groups, **clone_sessions;
    u64 reasons[TSW_REASONS];
    bool port_down[TSW_PORTS];

    struct {
        u8 *bytes;
        size_t size, capacity;
        int wake_fd; /* an eventfd, or -1 */
    } notices;

    pthread_mutex_t lock;
    atomic_uint waiting; /* threads that want the lock */
};

/* Like tsw_ingress, for a frame that has waited since `arrived_ns`, which is its ingress time. */
void tsw_ingress_late(tsw_switch *sw, u16 port, const tsw_frame *frame, u64 arrived_ns, u64 now_ns);

void tsw_lock(tsw_switch *sw);
void tsw_unlock(tsw_switch *sw);

/* Zeroed memory. Large blocks cost nothing until they are touched. */
void *tsw_allocate(size_t size);
void tsw_release(void *memory, size_t size);

/* Queues a notice: a message to Python, such as a packet-in or a digest. The caller holds the lock,
 * or is the only thread. */
void tsw_notify(tsw_switch *sw, tsw_notice_kind kind, u32 subject, u64 value, const void *bytes,
                size_t size);

INLINE void tsw_trace(tsw_switch *sw, tsw_notice_kind kind, u32 subject, u64 value) {
    if (UNLIKELY(sw->tracing)) tsw_notify(sw, kind, subject, value, NULL, 0);
}

INLINE u32 length_of(const tsw_frame *frame) { return frame->size + frame->virtual_size; }

INLINE void trace_frame(tsw_switch *sw, tsw_notice_kind kind, u16 port, const tsw_frame *frame) {
    if (UNLIKELY(sw->tracing))
        tsw_notify(sw, kind, port, length_of(frame), frame->data, frame->size);
}

/* Returns `size` bytes that start with a tsw_body, or NULL. */
INLINE void *tsw_new_body(tsw_switch *sw, size_t size) {
    size_t lines = (size + CACHE_LINE - 1) / CACHE_LINE;
    tsw_spares *home = lines < TSW_SPARE_SIZES ? &sw->spare_bodies[lines] : NULL;
    tsw_body *body = home ? (tsw_body *)home->first : NULL;
    if (body)
        *home = (tsw_spares){body->first.next, home->count - 1};
    else if ((body = malloc(lines * CACHE_LINE)))
        body->home = home;
    return body;
}

/* Gives up one reference to a body. */
INLINE void tsw_release_body(tsw_body *body) {
    if (--body->references) return;
    tsw_spares *home = body->home;
    if (!home || home->count == TSW_MOST_SPARES) return free(body);
    body->first.next = home->first;
    *home = (tsw_spares){&body->first, home->count + 1};
}

INLINE void discard(tsw_packet *packet) {
    tsw_body *body = packet->body;
    if (packet != &body->first) free(packet);
    tsw_release_body(body);
}

/* Counts a pass that a packet makes without time passing. False means that it must be dropped. */
bool tsw_may_loop(tsw_switch *sw);

/* Counts a drop or a fault under its reason, and traces it. */
INLINE void tsw_count(tsw_switch *sw, tsw_reason reason) {
    sw->reasons[reason]++;
    tsw_trace(sw, TSW_TRACE_REASON, reason, 0);
}
