/* Memory that lasts as long as the simulation, cut from slabs. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "model.h"

enum { SMALL_SLAB_BYTES = 128 << 10, SMALL_SLABS = 4, HUGE_PAGE_BYTES = 2 << 20 };

void run_out_of_memory(struct sim *sim) { sim->out_of_memory = sim->interrupted = true; }

int list_add(struct sim *sim, struct list *list, void *item) {
    if (list->count == list->capacity) {
        int capacity = 2 * list->capacity + 16;
        void **larger = realloc(list->items, (size_t)capacity * sizeof *larger);
        if (!larger) {
            run_out_of_memory(sim);
            return -1;
        }
        list->items = larger;
        list->capacity = capacity;
    }
    list->items[list->count] = item;
    return list->count++;
}

void *allocate(struct sim *sim, size_t size) {
    size = (size + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
    if ((size_t)(sim->slab_end - sim->slab_next) < size) {
        /* The first slabs are small, so that a small network starts quickly. Later ones are huge
         * pages, which reduce TLB misses in a large network. */
        bool huge = sim->slabs.count >= SMALL_SLABS;
        size_t slab_bytes = huge ? HUGE_PAGE_BYTES : SMALL_SLAB_BYTES;
        char *slab = aligned_alloc(huge ? HUGE_PAGE_BYTES : CACHE_LINE, slab_bytes);
        if (!slab || list_add(sim, &sim->slabs, slab) < 0) {
            free(slab);
            run_out_of_memory(sim);
            return NULL;
        }
        if (huge)
            madvise(slab, slab_bytes, MADV_HUGEPAGE);
        sim->slab_next = slab;
        sim->slab_end = slab + slab_bytes;
    }
    sim->slab_next += size;
    return memset(sim->slab_next - size, 0, size);
}

/* BATCH_BLOCKS free blocks, of which this is the first. */
struct batch {
    struct event first;
    struct batch *next;
};

void give_batch_to_depot(struct sim *sim, size_t lines) {
    struct free_list *list = &sim->free_blocks[lines];
    struct batch *batch = (struct batch *)list->first;
    struct event *last = list->first;
    for (int i = 1; i < BATCH_BLOCKS; i++)
        last = last->next;
    *list = (struct free_list){last->next, list->count - BATCH_BLOCKS};
    last->next = NULL;
    pthread_mutex_lock(&sim->depot->lock);
    batch->next = sim->depot->batches[lines];
    sim->depot->batches[lines] = batch;
    pthread_mutex_unlock(&sim->depot->lock);
}

void *take_block_elsewhere(struct sim *sim, size_t lines) {
    struct batch *batch = NULL;
    if (sim->depot) {
        pthread_mutex_lock(&sim->depot->lock);
        if ((batch = sim->depot->batches[lines]))
            sim->depot->batches[lines] = batch->next;
        pthread_mutex_unlock(&sim->depot->lock);
    }
    if (!batch)
        return allocate(sim, lines * CACHE_LINE);
    sim->free_blocks[lines] = (struct free_list){batch->first.next, BATCH_BLOCKS - 1};
    return batch;
}

void free_memory(struct sim *sim) {
    for (int i = 0; i < sim->switches.count; i++) {
        struct node *node = sim->switches.items[i];
        free(node->inbox.near);
        free(node->postponed.near);
        free(node->inbox.far.items);
    }
    for (int i = 0; i < sim->slabs.count; i++)
        free(sim->slabs.items[i]);
    free(sim->slabs.items);
    free(sim->nodes.items);
    free(sim->ports.items);
    free(sim->attachments.items);
    free(sim->switches.items);
    free(sim->hosts.far.items);
    free(sim->flows);
    free(sim);
}
