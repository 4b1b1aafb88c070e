/* Everything that a translated program includes: headers' states, stacks, varbits and externs. */
#pragma once

#include "hashes.h"
#include "match.h"
#include "wide.h"

/* A P4 program may ignore a parameter, never reach a label, or compare what cannot differ. */
#pragma GCC diagnostic ignored "-Wtautological-compare"
#pragma GCC diagnostic ignored "-Wtype-limits"
#pragma GCC diagnostic ignored "-Wunused-label"
#pragma GCC diagnostic ignored "-Wunused-parameter"
#define UNUSED __attribute__((unused))

INLINE void trace(tsw_context *c, u32 step, u64 value, const void *bytes, size_t size) {
    if (c->sw->tracing) tsw_notify(c->sw, TSW_TRACE_STEP, step, value, bytes, size);
}

/* The most loop iterations in one run of a parser or of an action. */
#define MAX_ITERATIONS 1000000

INLINE bool is_endless(tsw_context *c, u32 iterations) {
    if (UNLIKELY(iterations > MAX_ITERATIONS)) c->abort = TSW_DROP_ENDLESS_LOOP;
    return iterations > MAX_ITERATIONS;
}

/* Ends the parser. */
#define REJECT(code) do { error = (code); goto done; } while (0)

/* Empty arrays in struct phv mark the regions that are cleared or queued together. */
#define MARK(name) u8 name[0] __attribute__((aligned(16)))
#define OFFSET(member) offsetof(struct phv, member)
#define SPAN(first, end) (OFFSET(end) - OFFSET(first))
#define CLEAR(p, first, end) clear((u8 *)(p) + OFFSET(first), SPAN(first, end))

/* Given a few hundred bytes, gcc would call memset or use narrow stores. */
INLINE void clear(u8 *bytes, size_t size) {
    typedef u8 block __attribute__((vector_size(32), aligned(1)));
    if (size < sizeof(block) || size > 16 * sizeof(block)) return (void)memset(bytes, 0, size);
#pragma GCC unroll 16
    for (size_t done = 0; done < size; done += sizeof(block))
        *(block *)(bytes + MIN(done, size - sizeof(block))) = (block){0};
}

/* Tests eight headers at once, to skip the many that a packet does not have. */
INLINE bool any_present(const u8 *states) {
    u64 eight;
    memcpy(&eight, states, sizeof eight);
    return eight;
}

INLINE void invalidate(u8 *state) { *state = *state ? REMOVED : ABSENT; }

/* Returns whether `index` is below `size`, and counts a fault if it is not. */
INLINE bool in_range(tsw_context *c, u64 index, u64 size) {
    if (UNLIKELY(index >= size)) tsw_count(c->sw, TSW_FAULT_INDEX_OUT_OF_RANGE);
    return index < size;
}

/* Passes on whether a division is defined, and counts a fault if it is not. */
INLINE bool may_divide(tsw_context *c, bool is_defined) {
    if (UNLIKELY(!is_defined)) tsw_count(c->sw, TSW_FAULT_BAD_DIVISION);
    return is_defined;
}

INLINE u64 divide(u64 a, u64 b, bool gives_remainder) {
    return !b ? 0 : gives_remainder ? a % b : a / b;
}

/* Every stack has one element more than P4 can see, for out-of-range accesses to go to. */
INLINE u64 stack_index(tsw_context *c, u64 index, u64 depth) {
    return in_range(c, index, depth) ? index : depth;
}

INLINE void stack_push(void *elements, size_t size, u8 *states, u32 depth, u64 count) {
    count = MIN(count, depth);
    memmove((u8 *)elements + count * size, elements, (depth - count) * size);
    memmove(states + count, states, depth - count);
    memset(states, ABSENT, count);
}

INLINE void stack_pop(void *elements, size_t size, u8 *states, u32 depth, u64 count) {
    count = MIN(count, depth);
    memmove(elements, (u8 *)elements + count * size, (depth - count) * size);
    memmove(states, states + count, depth - count);
    memset(states + depth - count, ABSENT, count);
}

INLINE void varbit_assign(u8 *to, u32 capacity, const u8 *from) {
    u32 size = MIN(varbit_size(from), capacity);
    memmove(to + 2, from + 2, size);
    varbit_resize(to, size);
}

/* `fixed` is the size of the fixed fields, and `split` the bits of them before the varbit. */
INLINE void varbit_extract(u8 *header, u32 fixed, u32 split, const u8 *wire, u32 size) {
    copy_bits(header, 0, wire, 0, split);
    copy_bits(header, split, wire, split + 8 * size, 8 * fixed - split);
    copy_bits(header + fixed + 2, 0, wire, split, 8 * size);
    varbit_resize(header + fixed, size);
}

INLINE u8 *varbit_emit(u8 *wire, const u8 *header, u32 fixed, u32 split) {
    u32 size = varbit_size(header + fixed);
    copy_bits(wire, 0, header, 0, split);
    copy_bits(wire, split, header + fixed + 2, 0, 8 * size);
    copy_bits(wire, split + 8 * size, header, split, 8 * fixed - split);
    return wire + fixed + size;
}

INLINE u8 *append(u8 *out, const void *bytes, size_t size) {
    return (u8 *)memcpy(out, bytes, size) + size;
}

INLINE const u8 *take(const u8 *in, void *bytes, size_t size) {
    memcpy(bytes, in, size);
    return in + size;
}

INLINE void count(tsw_counter *counter, u32 bytes) {
    counter->packets++;
    counter->bytes += bytes;
}

INLINE bool take_tokens(tsw_bucket *bucket, u64 now_ns, u64 cost) {
    u64 earned = MIN(now_ns * bucket->rate_per_s / 1e9, 0x1p62);
    if (earned > bucket->earned) {
        bucket->tokens = MIN(bucket->tokens + (earned - bucket->earned), bucket->burst);
        bucket->earned = earned;
    }
    if (bucket->tokens < cost) return false;
    bucket->tokens -= cost;
    return true;
}

enum { GREEN, YELLOW, RED };

/* The two-rate, three-colour marker of RFC 2698. A colour-blind meter takes `given` as GREEN. */
INLINE u64 meter_colour(tsw_context *c, tsw_meter *meter, u64 cost, u64 given) {
    if (!meter || !meter->configured) return given;
    if (given == RED || !take_tokens(&meter->peak, c->sw->now_ns, cost)) return RED;
    return given == GREEN && take_tokens(&meter->committed, c->sw->now_ns, cost) ? GREEN : YELLOW;
}

/* SplitMix64, scaled to include both ends. */
INLINE u64 random_between(tsw_context *c, u64 low, u64 high) {
    u64 x = c->sw->random += 0x9e3779b97f4a7c15;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    x ^= x >> 31;
    return low + (u64)(x * ((unsigned __int128)(high - low) + 1) >> 64);
}

INLINE u64 scale_hash(u64 hash, u64 base, u64 size) { return base + (size ? hash % size : 0); }

/* In a table with an action profile, only a default action that P4 names is called directly. */
INLINE bool names_group(const u64 *call) { return call[0] == 0 && call[1] != 0; }

/* Returns the call of one live member of the group that `call` names. */
static inline const u64 *choose_member(tsw_context *c, const u64 *call, u64 hash) {
    static const u64 nothing[1];
    tsw_group *group = (tsw_group *)(uintptr_t)call[1];
    if (UNLIKELY(group->epoch != c->sw->port_epoch)) {
        group->epoch = c->sw->port_epoch;
        group->live_count = 0;
        for (const tsw_member *m = group->members; m < group->members + group->count; m++)
            if (m->watch_port == TSW_NO_WATCH || !c->sw->port_down[m->watch_port])
                group->live[group->live_count++] = m->call;
    }
    if (UNLIKELY(!group->live_count)) return tsw_count(c->sw, TSW_FAULT_NO_LIVE_MEMBER), nothing;
    return group->live[(u32)hash % group->live_count];
}
