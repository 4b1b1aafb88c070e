/* Table lookup. Every entry lives in one hash table, under its value and its mask.
 *
 *   exact    one probe
 *   prefix   a probe for each prefix length that exists under the key's top bits, longest first
 *   ternary  a scan of sorted rows while the table is small; then a probe for each distinct mask
 */
#pragma once

#include "switch.h"

#define TSW_MAX_ROWS 32

typedef struct {
    u64 hash;
    tsw_entry *entry;
} tsw_slot;

typedef struct tsw_table {
    u32 count;
    u32 slot_bits;
    tsw_slot *slots; /* open addressing, at most half full */
    u64 *default_call;

    u32 filter_bits;
    bool has_empty_prefix;
    u32 *lengths; /* by a field's top filter_bits: bit n-1 is set if a prefix of n bits may match */

    u64 *rows; /* a value, a mask and an entry's address each, by falling rank */
    struct tsw_mask *masks;

    const tsw_shape *shape;
} tsw_table;

bool tsw_table_init(tsw_table *table, const tsw_shape *shape);
void tsw_table_free(tsw_table *table);
tsw_entry *tsw_match_by_masks(const tsw_table *table, const u64 *key);

INLINE const u64 *entry_value(const tsw_entry *entry, const tsw_shape *shape) {
    return entry->words + shape->call_words;
}

INLINE const u64 *entry_mask(const tsw_entry *entry, const tsw_shape *shape) {
    return entry_value(entry, shape) + shape->key_words;
}

/* Only the top bits are well mixed, and only they choose a slot. */
INLINE u64 hash_key(const u64 *key, const u64 *mask, u32 words) {
    u64 hash = 0;
    for (u32 i = 0; i < words; i++) {
        hash ^= (key[i] & mask[i]) + mask[i] * 0xd6e8feb86659fd93;
        hash = (hash ^ hash >> 32) * 0x9e3779b97f4a7c15;
    }
    return hash;
}

/* Returns the slot that holds `key & mask` under `mask`, or the empty one where it belongs. */
INLINE tsw_slot *find_slot(const tsw_table *table, const tsw_shape *shape, const u64 *key,
                           const u64 *mask) {
    u64 hash = hash_key(key, mask, shape->key_words);
    u64 last = ((u64)1 << table->slot_bits) - 1;
    for (u64 at = hash >> (64 - table->slot_bits);; at = (at + 1) & last) {
        tsw_slot *slot = &table->slots[at];
        if (!slot->entry) return slot;
        if (slot->hash != hash) continue;
        u64 difference = 0;
        for (u32 i = 0; i < shape->key_words; i++)
            difference |= (entry_value(slot->entry, shape)[i] ^ (key[i] & mask[i])) |
                          (entry_mask(slot->entry, shape)[i] ^ mask[i]);
        if (!difference) return slot;
    }
}

INLINE bool is_below(const u64 *a, const u64 *b, const u64 *mask, u32 words) {
    for (u32 i = words; i--;)
        if ((a[i] ^ b[i]) & mask[i]) return (a[i] & mask[i]) < (b[i] & mask[i]);
    return false;
}

INLINE bool is_in_ranges(const tsw_entry *entry, const tsw_shape *shape, const u64 *key) {
    u32 words = shape->key_words;
    const u64 *low = entry_mask(entry, shape) + words, *high = low + words;
    for (u32 i = 0; i < shape->range_count; i++) {
        const u64 *field = shape->range_masks + i * words;
        if (is_below(key, low, field, words) || is_below(high, key, field, words)) return false;
    }
    return true;
}

/* `fields` has a bit set for every bit of the key. */
INLINE tsw_entry *match_exact(const tsw_table *table, const tsw_shape *shape, const u64 *key,
                              const u64 *fields) {
    return table->count ? find_slot(table, shape, key, fields)->entry : NULL;
}

INLINE tsw_entry *match_length(const tsw_table *table, const tsw_shape *shape, const u64 *key,
                               const u64 *fields, u32 length) {
    u64 mask[shape->key_words];
    memcpy(mask, fields, sizeof mask);
    u64 ignored = ((u64)1 << (shape->prefix_width - length)) - 1;
    mask[shape->prefix_word] &= ~(ignored << shape->prefix_shift);
    return find_slot(table, shape, key, mask)->entry;
}

INLINE u64 filter_index(const tsw_table *table, const tsw_shape *shape, const u64 *key) {
    u64 field = key[shape->prefix_word] >> shape->prefix_shift;
    field &= ((u64)1 << shape->prefix_width) - 1;
    return field >> (shape->prefix_width - table->filter_bits);
}

INLINE tsw_entry *match_prefix(const tsw_table *table, const tsw_shape *shape, const u64 *key,
                               const u64 *fields) {
    if (!table->count) return NULL;
    for (u32 lengths = table->lengths[filter_index(table, shape, key)]; lengths;) {
        u32 length = 32 - __builtin_clz(lengths);
        tsw_entry *entry = match_length(table, shape, key, fields, length);
        if (entry) return entry;
        lengths ^= 1u << (length - 1);
    }
    return table->has_empty_prefix ? match_length(table, shape, key, fields, 0) : NULL;
}

INLINE tsw_entry *match_ternary(const tsw_table *table, const tsw_shape *shape, const u64 *key) {
    if (UNLIKELY(table->count > TSW_MAX_ROWS)) return tsw_match_by_masks(table, key);
    u32 words = shape->key_words;
    const u64 *row = table->rows;
    for (u32 left = table->count; left; left--, row += 2 * words + 1) {
        u64 difference = 0;
        for (u32 i = 0; i < words; i++) difference |= (key[i] & row[words + i]) ^ row[i];
        tsw_entry *entry = (tsw_entry *)(uintptr_t)row[2 * words];
        if (!difference && is_in_ranges(entry, shape, key)) return entry;
    }
    return NULL;
}
