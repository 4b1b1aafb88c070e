/* Table writes, which maintain the structures that match.h searches. */
#include <stdlib.h>
#include <sys/mman.h>

#include "match.h"

enum { FIRST_SLOT_BITS = 1, MAX_FILTER_BITS = 20, HUGE_PAGE = 1 << 21 };

/* One distinct mask of a ternary table. The list is sorted by falling `top_rank`. */
typedef struct tsw_mask {
    struct tsw_mask *next;
    u64 top_rank; /* no entry with this mask ranks higher */
    u32 count;
    u64 words[];
} tsw_mask;

static size_t slot_count(const tsw_table *table) { return (size_t)1 << table->slot_bits; }

static size_t key_bytes(const tsw_table *table) { return table->shape->key_words * sizeof(u64); }

static size_t row_bytes(const tsw_table *table) { return row_words(table->shape) * sizeof(u64); }

static size_t direct_bytes(const tsw_table *table) {
    return table->shape->has_direct ? TSW_MAX_PIPES * sizeof(tsw_direct) : 0;
}

static u64 *slot_of(const tsw_table *table, const u64 *row) {
    return find_slot(table, table->shape, row_value(row), row_mask(row, table->shape));
}

/* Of the entries with one value and mask, a slot holds a copy of the highest-ranked one's row. */
static void fill_slot(const tsw_table *table, u64 *slot, const tsw_entry *entry) {
    memcpy(slot, entry->row, row_bytes(table));
}

/* Notes an entry's prefix length in the filter. Removing the entry leaves its bits set until the
 * table next grows, which costs an extra probe but never a wrong match. */
static void add_to_filter(tsw_table *table, const tsw_entry *entry) {
    u32 length = entry->rank;
    if (length == 0) {
        table->has_empty_prefix = true;
        return;
    }
    u64 first = filter_index(table, table->shape, row_value(entry->row));
    u64 span = length < table->filter_bits ? (u64)1 << (table->filter_bits - length) : 1;
    for (u64 i = first; i < first + span; i++) table->lengths[i] |= 1u << (length - 1);
}

/* Probes land at random, so in a large table each would also miss the TLB. */
static u64 *allocate_slots(size_t size) {
    if (size < HUGE_PAGE) return aligned_alloc(CACHE_LINE, size);
    size += -size % HUGE_PAGE;
    u64 *slots = aligned_alloc(HUGE_PAGE, size);
    if (slots) madvise(slots, size, MADV_HUGEPAGE);
    return slots;
}

static bool resize(tsw_table *table, u32 slot_bits) {
    const tsw_shape *shape = table->shape;
    bool filtered = shape->kind == TSW_PREFIX;
    tsw_table old = *table;
    size_t size = slot_words(shape) * sizeof(u64) << slot_bits;
    table->slot_bits = slot_bits;
    table->filter_bits = MIN(MIN(slot_bits, MAX_FILTER_BITS), shape->prefix_width);
    table->slots = allocate_slots(size);
    table->lengths = filtered ? calloc((size_t)1 << table->filter_bits, sizeof(u32)) : NULL;
    if (!table->slots || (filtered && !table->lengths)) {
        free(table->slots);
        free(table->lengths);
        *table = old;
        return false;
    }
    memset(table->slots, 0, size);
    for (size_t i = 0; old.slots && i < slot_count(&old); i++) {
        const tsw_entry *entry = row_entry(slot_at(&old, shape, i));
        if (!entry) continue;
        fill_slot(table, slot_of(table, entry->row), entry);
        if (filtered) add_to_filter(table, entry);
    }
    free(old.slots);
    free(old.lengths);
    return true;
}

/* Empties a slot, and moves back the later ones that a probe could no longer reach. */
static void vacate(tsw_table *table, const u64 *slot) {
    const tsw_shape *shape = table->shape;
    size_t last = slot_count(table) - 1, hole = (slot - table->slots) / slot_words(shape);
    for (size_t at = (hole + 1) & last;; at = (at + 1) & last) {
        const u64 *row = slot_at(table, shape, at);
        if (!row_entry(row)) break;
        size_t home = home_slot(table, shape->key_words, row_value(row), row_mask(row, shape));
        if (((at - home) & last) < ((at - hole) & last)) continue;
        memcpy(slot_at(table, shape, hole), row, row_bytes(table));
        hole = at;
    }
    memset(slot_at(table, shape, hole), 0, row_bytes(table));
}

static int by_falling_rank(const void *a, const void *b) {
    u64 left = (*(tsw_entry *const *)a)->rank, right = (*(tsw_entry *const *)b)->rank;
    return (left < right) - (left > right);
}

static void rebuild_list(tsw_table *table) {
    if (table->shape->kind != TSW_TERNARY || table->count > TSW_MAX_LISTED) return;
    tsw_entry *entries[TSW_MAX_LISTED];
    u32 count = 0;
    for (size_t i = 0; i < slot_count(table); i++)
        for (tsw_entry *e = row_entry(slot_at(table, table->shape, i)); e; e = e->next)
            entries[count++] = e;
    qsort(entries, count, sizeof *entries, by_falling_rank);
    for (u32 i = 0; i < count; i++)
        fill_slot(table, table->list + i * row_words(table->shape), entries[i]);
}

static tsw_mask **find_mask(tsw_table *table, const tsw_entry *entry) {
    tsw_mask **link = &table->masks;
    while (*link && memcmp((*link)->words, row_mask(entry->row, table->shape), key_bytes(table)))
        link = &(*link)->next;
    return link;
}

static bool add_mask(tsw_table *table, const tsw_entry *entry) {
    tsw_mask **link = find_mask(table, entry), *mask = *link;
    if (mask) {
        *link = mask->next;
    } else {
        if (!(mask = calloc(1, sizeof *mask + key_bytes(table)))) return false;
        memcpy(mask->words, row_mask(entry->row, table->shape), key_bytes(table));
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

const u64 *tsw_probe_each_mask(const tsw_table *table, const u64 *key) {
    const tsw_entry *best = NULL;
    for (const tsw_mask *mask = table->masks; mask; mask = mask->next) {
        if (best && best->rank >= mask->top_rank) break;
        const tsw_entry *entry = row_entry(find_slot(table, table->shape, key, mask->words));
        while (entry && !is_in_ranges(entry, table->shape, key)) entry = entry->next;
        if (entry && (!best || entry->rank > best->rank)) best = entry;
    }
    return best ? best->row : NULL;
}

/* Only a table with entries has a list, and only one that has outgrown it has recent lookups. */
static bool make_room(tsw_table *table) {
    if (table->shape->kind == TSW_TERNARY && !table->list) {
        table->list = malloc(TSW_MAX_LISTED * row_bytes(table));
        if (!table->list) return false;
    }
    if (table->shape->kind == TSW_TERNARY && table->count == TSW_MAX_LISTED && !table->recent) {
        table->recent = calloc(recent_words(table->shape) << TSW_RECENT_BITS, sizeof(u64));
        if (!table->recent) return false;
    }
    return table->count < slot_count(table) / 2 || resize(table, table->slot_bits + 1);
}

static bool insert(tsw_table *table, tsw_entry *entry) {
    if (!make_room(table)) return false;
    if (table->shape->kind == TSW_TERNARY && !add_mask(table, entry)) return false;
    if (table->shape->kind == TSW_PREFIX) add_to_filter(table, entry);

    u64 *slot = slot_of(table, entry->row);
    tsw_entry *first = row_entry(slot), **link = &first;
    while (*link && (*link)->rank > entry->rank) link = &(*link)->next;
    entry->next = *link;
    *link = entry;
    fill_slot(table, slot, first);
    table->count++;
    table->version++;
    rebuild_list(table);
    return true;
}

tsw_entry *tsw_insert(tsw_switch *sw, u32 index, const void *words, u64 rank) {
    tsw_table *table = &sw->tables[index];
    size_t size = row_bytes(table) + (table->shape->range_count ? 2 * key_bytes(table) : 0);
    tsw_entry *entry = malloc(sizeof *entry + size + direct_bytes(table));
    if (!entry) return NULL;
    *entry = (tsw_entry){.rank = rank};
    if (direct_bytes(table)) entry->direct = memset((u8 *)entry->row + size, 0, direct_bytes(table));
    entry->row[0] = (uintptr_t)entry;
    memcpy(entry->row + 1, words, size - sizeof(u64));
    tsw_lock(sw);
    bool inserted = insert(table, entry);
    tsw_unlock(sw);
    if (inserted) return entry;
    free(entry);
    return NULL;
}

u32 tsw_insert_rows(tsw_switch *sw, u32 index, const u64 *rows, u32 count, tsw_entry **entries) {
    const tsw_table *table = &sw->tables[index];
    u32 words = row_words(table->shape), done = 0; /* a rank in place of the entry's address */
    for (; done < count; done++, rows += words) {
        const u64 *mask = rows + table->shape->key_words;
        if (row_entry(find_slot(table, table->shape, rows, mask))) break;
        if (!(entries[done] = tsw_insert(sw, index, rows, rows[words - 1]))) break;
    }
    return done;
}

void tsw_set_call(tsw_switch *sw, u32 index, tsw_entry *entry, const void *call) {
    tsw_table *table = &sw->tables[index];
    tsw_lock(sw);
    memcpy((u64 *)row_call(entry->row, table->shape), call, table->shape->call_words * sizeof(u64));
    u64 *slot = slot_of(table, entry->row);
    fill_slot(table, slot, row_entry(slot));
    rebuild_list(table);
    tsw_unlock(sw);
}

void tsw_remove(tsw_switch *sw, u32 index, tsw_entry *entry) {
    tsw_table *table = &sw->tables[index];
    tsw_lock(sw);
    u64 *slot = slot_of(table, entry->row);
    tsw_entry *first = row_entry(slot), **link = &first;
    while (*link != entry) link = &(*link)->next;
    *link = entry->next;
    if (first)
        fill_slot(table, slot, first);
    else
        vacate(table, slot);
    if (table->shape->kind == TSW_TERNARY) remove_mask(table, entry);
    table->count--;
    table->version++;
    rebuild_list(table);
    tsw_unlock(sw);
    free(entry);
}

bool tsw_change_at_once(tsw_switch *sw, tsw_change *changes, u32 count) {
    bool has_memory = true;
    tsw_lock(sw);
    for (tsw_change *each = changes; each < changes + count && has_memory; each++) {
        if (!each->entry)
            has_memory = (each->entry = tsw_insert(sw, each->table, each->words, each->rank));
        else if (each->words)
            tsw_set_call(sw, each->table, each->entry, each->words);
        else
            tsw_remove(sw, each->table, each->entry);
    }
    tsw_unlock(sw);
    return has_memory;
}

bool tsw_table_init(tsw_table *table, const tsw_shape *shape) {
    table->shape = shape;
    table->default_call = calloc(shape->call_words, sizeof(u64));
    table->default_direct = calloc(1, MAX(direct_bytes(table), sizeof(tsw_direct)));
    return table->default_call && table->default_direct && resize(table, FIRST_SLOT_BITS);
}

void tsw_table_free(tsw_table *table) {
    for (size_t i = 0; table->slots && i < slot_count(table); i++) {
        tsw_entry *entry = row_entry(slot_at(table, table->shape, i));
        for (tsw_entry *next; entry; entry = next) {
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
    free(table->list);
    free(table->recent);
    free(table->default_call);
    free(table->default_direct);
}

/* The frames will find most entries of a table that is no larger than their number. Reading them
 * all in a row overlaps the cache misses, which lookups would take one at a time. */
void tsw_prefetch(const tsw_switch *sw, u32 frames) {
    for (u32 i = 0; sw->active && i < sw->active->table_count; i++) {
        const tsw_table *table = &sw->tables[i];
        if (!table->count || table->count > frames) continue;
        u32 stride = slot_words(table->shape);
        const u64 *end = table->slots + slot_count(table) * stride;
        for (const u64 *slot = table->slots; slot < end; slot += stride)
            __builtin_prefetch(row_entry(slot) ? (const void *)&row_entry(slot)->counter : slot);
    }
}
