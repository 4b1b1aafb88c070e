/*
 * When a job has no slots in the switches, rank r adds up slots r, r + n, r + 2n and so on, and
 * sends each result to every rank. That is a reduce-scatter and an all-gather, so the links carry
 * what a ring would. The senders cannot tell the difference, and the results are the same bits.
 *
 * A congestion mark goes back only to the rank whose contribution had it. All ranks' packets for a
 * slot arrive together, so if their marks were ORed, a large job would be marked at any rate.
 */
#ifndef TREADLE_AGGREGATION_REDUCER_H
#define TREADLE_AGGREGATION_REDUCER_H

#include "wire.h"

struct reducer;

struct reducer *reducer_new(uint32_t slots, uint32_t world_size);
void reducer_free(struct reducer *);

/* Takes a contribution or a query. Returns the reply that it calls for, or 0. */
enum kind reducer_take(struct reducer *, const struct message *, const lane_t *lanes);
/* Fills in a result's lanes and its mark. Returns false if a later round has replaced it. */
bool reducer_read(struct reducer *, struct message *, lane_t *lanes);

#endif
