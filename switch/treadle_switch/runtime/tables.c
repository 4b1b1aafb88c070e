/* Table writes: they keep the structures that match.h searches. */
#include <stdlib.h>

#include "match.h"

enum { FIRST_SLOT_BITS = 3, MAX_FILTER_BITS = 20 };

/* One distinct mask of a ternary table. The list is sorted by falling `top_rank`. */
typedef struct tsw_mask {
    struct tsw_mask *next;
    u64 top_rank; /* no entry with this mask ranks higher */
    u32 count;
    u64 words[];
} tsw_mask;

static size_t slot_count(const tsw_table *table) { return (size_t)1 << table->slot_bits; }

static size_t key_bytes(const tsw_table *table) { return table->shape->key_words * sizeof(u64); }

static tsw_slot *slot_of(const tsw_table *table, const tsw_entry *entry) {
    const tsw_shape *shape = table->shape;
    return find_slot(table, shape, entry_value(entry, shape), entry_mask(entry, shape));
}

/* Removal leaves its bits set until the table next grows. They cost a probe, never a wrong hit. */
static void add_to_filter(tsw_table *table, const tsw_entry *entry) {
    u32 length = entry->rank;
    if (length == 0) {
        table->has_empty_prefix = true;
        return;
    }
    u64 first = filter_index(table, table->shape, entry_value(entry, table->shape));
    u64 span = length < table->filter_bits ? (u64)1 << (table->filter_bits - length) : 1;
    for (u64 i = first; i < first + span; i++) table->lengths[i] |= 1u << (length - 1);
}

static bool resize(tsw_table *table, u32 slot_bits) {
    bool filtered = table->shape->kind == TSW_PREFIX;
    u32 filter_bits = MIN(MIN(slot_bits, MAX_FILTER_BITS), table->shape->prefix_width);
    tsw_slot *slots = calloc((size_t)1 << slot_bits, sizeof *slots);
    u32 *lengths = filtered ? calloc((size_t)1 << filter_bits, sizeof *lengths) : NULL;
    if (!slots || (filtered && !lengths)) {
        free(slots);
        free(lengths);
        return false;
    }
    tsw_table old = *table;
    table->slots = slots;
    table->slot_bits = slot_bits;
    table->lengths = lengths;
    table->filter_bits = filter_bits;
    for (size_t i = 0; old.slots && i < slot_count(&old); i++) {
        if (!old.slots[i].entry) continue;
        *slot_of(table, old.slots[i].entry) = old.slots[i];
        if (filtered) add_to_filter(table, old.slots[i].entry);
    }
    free(old.slots);
    free(old.lengths);
    return true;
}

/* Empties a slot, and moves back the later ones that a probe could no longer reach. */
static void vacate(tsw_table *table, tsw_slot *slot) {
    size_t last = slot_count(table) - 1, hole = slot - table->slots;
    for (size_t at = (hole + 1) & last; table->slots[at].entry; at = (at + 1) & last) {
        size_t home = table->slots[at].hash >> (64 - table->slot_bits);
        if (((at - home) & last) < ((at - hole) & last)) continue;
        table->slots[hole] = table->slots[at];
        hole = at;
    }
    table->slots[hole].entry = NULL;
}

static int by_falling_rank(const void *a, const void *b) {
    u64 left = (*(tsw_entry *const *)a)->rank, right = (*(tsw_entry *const *)b)->rank;
    return (left < right) - (left > right);
}

static void rebuild_rows(tsw_table *table) {
    if (table->count > TSW_MAX_ROWS) return;
    tsw_entry *entries[TSW_MAX_ROWS];
    u32 count = 0, words = table->shape->key_words;
    for (size_t i = 0; i < slot_count(table); i++)
        for (tsw_entry *entry = table->slots[i].entry; entry; entry = entry->next)
            entries[count++] = entry;
    qsort(entries, count, sizeof *entries, by_falling_rank);
    for (u32 i = 0; i < count; i++) {
        u64 *row = table->rows + i * (2 * words + 1);
        memcpy(row, entry_value(entries[i], table->shape), 2 * key_bytes(table));
        row[2 * words] = (uintptr_t)entries[i];
    }
}

static tsw_mask **find_mask(tsw_table *table, const tsw_entry *entry) {
    tsw_mask **link = &table->masks;
    while (*link && memcmp((*link)->words, entry_mask(entry, table->shape), key_bytes(table)))
        link = &(*link)->next;
    return link;
}

static bool add_mask(tsw_table *table, const tsw_entry *entry) {
    tsw_mask **link = find_mask(table, entry), *mask = *link;
    if (mask) {
        *link = mask->next;
    } else {
        if (!(mask = calloc(1, sizeof *mask + key_bytes(table)))) return false;
        memcpy(mask->words, entry_mask(entry, table->shape), key_bytes(table));
    }
    mask->count++;
    mask->top_rank = MAX(mask->top_rank, entry->rank);
    for (link = &table->masks; *link && (*link)->top_rank > mask->top_rank;) link = &(*link)->next;
    mask->next = *link;
    *link = mask;
    return true;
}

static void remove_mask(tsw_table *table, const tsw_entry *entry) {
    tsw_mask **link = find_mask(table, entry), *mask = *link;
    if (--mask->count) return;
    *link = mask->next;
    free(mask);
}

tsw_entry *tsw_match_by_masks(const tsw_table *table, const u64 *key) {
    tsw_entry *best = NULL;
    for (const tsw_mask *mask = table->masks; mask; mask = mask->next) {
        if (best && best->rank >= mask->top_rank) break;
        tsw_entry *entry = find_slot(table, table->shape, key, mask->words)->entry;
        while (entry && !is_in_ranges(entry, table->shape, key)) entry = entry->next;
        if (entry && (!best || entry->rank > best->rank)) best = entry;
    }
    return best;
}

static bool insert(tsw_table *table, tsw_entry *entry) {
    const tsw_shape *shape = table->shape;
    if (table->count >= slot_count(table) / 2 && !resize(table, table->slot_bits + 1)) return false;
    if (shape->kind == TSW_TERNARY && !add_mask(table, entry)) return false;

    tsw_slot *slot = slot_of(table, entry);
    slot->hash = hash_key(entry_value(entry, shape), entry_mask(entry, shape), shape->key_words);
    tsw_entry **link = &slot->entry;
    while (*link && (*link)->rank > entry->rank) link = &(*link)->next;
    entry->next = *link;
    *link = entry;
    table->count++;

    if (shape->kind == TSW_PREFIX) add_to_filter(table, entry);
    if (shape->kind == TSW_TERNARY) rebuild_rows(table);
    return true;
}

tsw_entry *tsw_insert(tsw_switch *sw, u32 index, const void *words, u64 rank) {
    tsw_table *table = &sw->tables[index];
    size_t size = table->shape->call_words * sizeof(u64) +
                  key_bytes(table) * (table->shape->range_count ? 4 : 2);
    tsw_entry *entry = malloc(sizeof *entry + size);
    if (!entry) return NULL;
    *entry = (tsw_entry){.rank = rank};
    memcpy(entry->words, words, size);
    tsw_lock(sw);
    bool inserted = insert(table, entry);
    tsw_unlock(sw);
    if (inserted) return entry;
    free(entry);
    return NULL;
}

void tsw_remove(tsw_switch *sw, u32 index, tsw_entry *entry) {
    tsw_table *table = &sw->tables[index];
    tsw_lock(sw);
    tsw_slot *slot = slot_of(table, entry);
    tsw_entry **link = &slot->entry;
    while (*link != entry) link = &(*link)->next;
    *link = entry->next;
    if (!slot->entry) vacate(table, slot);
    table->count--;
    if (table->shape->kind == TSW_TERNARY) {
        remove_mask(table, entry);
        rebuild_rows(table);
    }
    tsw_unlock(sw);
    free(entry);
}

bool tsw_table_init(tsw_table *table, const tsw_shape *shape) {
    table->shape = shape;
    table->default_call = calloc(shape->call_words, sizeof(u64));
    if (shape->kind == TSW_TERNARY) {
        table->rows = calloc(TSW_MAX_ROWS, 2 * key_bytes(table) + sizeof(u64));
        if (!table->rows) return false;
    }
    return table->default_call && resize(table, FIRST_SLOT_BITS);
}

void tsw_table_free(tsw_table *table) {
    for (size_t i = 0; table->slots && i < slot_count(table); i++) {
        for (tsw_entry *entry = table->slots[i].entry, *next; entry; entry = next) {
            next = entry->next;
            free(entry);
        }
    }
    for (tsw_mask *mask = table->masks, *next; mask; mask = next) {
        next = mask->next;
        free(mask);
    }
    free(table->slots);
    free(table->lengths);
    free(table->rows);
    free(table->default_call);
}
