/* A queued packet keeps only the headers that it has, and the metadata that egress reads. */
#pragma once

#include "program.h"

/* Memory is copied in whole chunks. Every part of a header vector is padded to allow that. */
enum { CHUNK = 16, WORTH_A_CALL = 1024 };

INLINE void copy_chunks(u8 *to, const u8 *from, size_t size) {
    memcpy(to, from, CHUNK);
    if (size <= CHUNK) return;
    if (UNLIKELY(size >= WORTH_A_CALL)) return (void)memcpy(to, from, size);
    for (size_t done = CHUNK; done < size; done += CHUNK) {
        memcpy(to + done, from + done, CHUNK);
        __asm__(""); /* otherwise the compiler turns the loop back into a call */
    }
}

/* The region that is queued with the packet comes first. The one that only egress uses follows. */
#define CARRIED_BYTES SPAN(headers_start, egress_start)
#define PART_COUNT SPAN(state, states_end)

/* Where one part lies in the vector. */
typedef struct {
    u32 offset, size;
} extent;

/* The parts of a vector that are not ABSENT. */
typedef struct {
    u32 packed_size;
    u32 emitted; /* how many bytes the deparser would write */
    extent parts[PART_COUNT + 1]; /* the one after the last has an offset of 0 */
} survey;

/* Most parts are absent, so this tests eight states at a time. */
INLINE void survey_vector(const tsw_context *c, survey *found) {
    const struct phv *p = (const struct phv *)c;
    extent *next = found->parts;
    u32 packed_size = CARRIED_BYTES + sizeof(extent), emitted = 0;
#pragma GCC unroll 16
    for (u32 first = 0; first < PART_COUNT; first += 8) {
        u64 states;
        memcpy(&states, (const u8 *)p + OFFSET(state) + first, sizeof states);
        for (; states; states &= states - 1) {
            u32 bit = __builtin_ctzll(states);
            const tsw_part *part = &parts[first + bit / 8];
            u32 size = part->size;
            if (UNLIKELY(part->has_varbit))
                size += varbit_size((const u8 *)p + part->offset + size - 2);
            if (1 << bit % 8 == VALID) emitted += part->emissions * (size - 2 * part->has_varbit);
            packed_size += sizeof(extent) + size;
            *next++ = (extent){part->offset, size};
        }
    }
    *next = (extent){0};
    found->packed_size = packed_size;
    found->emitted = emitted;
}

/* Writes the carried region, and then each part after its extent. It may write up to CHUNK bytes
 * past the packed size, and unpack_vector may read them. */
INLINE void pack_vector(const tsw_context *c, const survey *found, u8 *out) {
    out = append(out, (const u8 *)c + OFFSET(headers_start), CARRIED_BYTES);
    for (const extent *each = found->parts;; out += each++->size) {
        out = append(out, each, sizeof *each);
        if (!each->offset) return;
        copy_chunks(out, (const u8 *)c + each->offset, each->size);
    }
}

INLINE void unpack_vector(tsw_context *c, const u8 *in) {
    in = take(in, (u8 *)c + OFFSET(headers_start), CARRIED_BYTES);
    CLEAR(c, egress_start, ingress_start);
    for (extent each; in = take(in, &each, sizeof each), each.offset; in += each.size)
        copy_chunks((u8 *)c + each.offset, in, each.size);
}
