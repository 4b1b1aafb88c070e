/* How a NIC finds its queue pairs, counts for them, and reports their completions. */
#ifndef TREADLE_NIC_QUEUE_PAIRS_H
#define TREADLE_NIC_QUEUE_PAIRS_H

#include <sys/queue.h>

/* uthash's settings. Every key is a `queue_pair_key`, so one multiplication hashes it. When memory
 * is short, HASH_ADD leaves the item's `hh.tbl` NULL instead of ending the process. */
#define HASH_FUNCTION(key, bytes, hash) ((hash) = hash_of_key(*(const uint64_t *)(key)))
#define HASH_NONFATAL_OOM 1
#include <uthash.h>

#include "containers.h"
#include "engine.h"
#include "nic.h"

/* Adds to a counter of one end of a queue pair, and to the NIC's total. */
#define COUNT(nic, end, counter, amount) \
    ((end)->counters.counter += (amount), (nic)->totals.counter += (amount))

static inline uint64_t queue_pair_key(uint32_t peer_ip, uint32_t queue_pair) {
    return (uint64_t)peer_ip << 32 | queue_pair;
}

static inline unsigned hash_of_key(uint64_t key) {
    return (key ^ key >> 29) * 0x9E3779B97F4A7C15u >> 32;
}

/* Sets `found` to the item of `table` with the key `wanted`, or NULL. A packet is often of the same
 * queue pair as the last, and `recent` then saves two cache misses in uthash's own structures. */
#define FIND_QUEUE_PAIR(table, recent, wanted, found)               \
    do {                                                            \
        if (!((found) = (recent)) || (found)->key != (wanted))      \
            HASH_FIND(hh, table, &(wanted), sizeof(wanted), found); \
    } while (0)

/* Call it after HASH_ADD. By itself uthash grows only when a chain reaches 10 items, and every
 * packet needs a lookup, so this keeps a bucket for each item. */
static inline void keep_chains_short(UT_hash_table *table) {
    bool is_memory_short = false; /* then the table stays as it is, and still works */
    if (table && table->num_items > table->num_buckets)
        HASH_EXPAND_BUCKETS(hh, table, is_memory_short);
    (void)is_memory_short;
}

/* Adds a completion of the queue pair `key`, and gives the engine news. */
static inline void completions_add(struct fifo *completions, struct engine *engine, uint64_t key,
                                   struct nic_completion completion) {
    struct nic_completion *room = fifo_push(completions, sizeof *room);
    if (!room)
        return;
    completion.peer_ip = (uint32_t)(key >> 32);
    completion.queue_pair = (uint32_t)key;
    *room = completion;
    engine->has_news = true;
}

static inline bool completions_take(struct fifo *completions, struct nic_completion *completion) {
    const struct nic_completion *oldest = fifo_pop(completions, sizeof *oldest);
    if (oldest)
        *completion = *oldest;
    return oldest;
}

#endif
