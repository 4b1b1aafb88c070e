#include "reducer.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

struct sum {
    uint32_t round, lanes, contributors;
    uint32_t values[MAX_LANES];
    struct { bool has_sent, was_marked; } ranks[];
};

struct reducer {
    uint32_t world_size;
    size_t sum_bytes;
    char *sums; /* two for each slot of this rank: an even round and an odd one */
};

struct reducer *reducer_new(uint32_t slots, uint32_t world_size) {
    struct reducer *self = malloc(sizeof *self);
    if (!self)
        return NULL;
    self->world_size = world_size;
    size_t ranks_bytes = world_size * sizeof((struct sum *)NULL)->ranks[0];
    self->sum_bytes = roundup(sizeof(struct sum) + ranks_bytes, _Alignof(struct sum));
    self->sums = calloc(2 * howmany(slots, world_size), self->sum_bytes);
    if (self->sums)
        return self;
    free(self);
    return NULL;
}

void reducer_free(struct reducer *self) {
    if (self)
        free(self->sums);
    free(self);
}

static struct sum *sum_of(struct reducer *self, uint32_t slot, uint32_t round) {
    return (struct sum *)(self->sums + (slot / self->world_size * 2 + round % 2) * self->sum_bytes);
}

static uint32_t combine(enum operation operation, uint32_t held, uint32_t lane) {
    if (operation == OPERATION_SUM)
        return held + lane;
    return operation == OPERATION_MAX ? MAX(held, lane) : held | lane;
}

enum kind reducer_take(struct reducer *self, const struct message *message, const lane_t *lanes) {
    struct sum *sum = sum_of(self, message->slot, message->round);
    if ((int32_t)(message->round - sum->round) < 0)
        return 0;
    if (message->round != sum->round) {
        memset(sum, 0, self->sum_bytes);
        sum->round = message->round;
    }
    bool is_whole = sum->contributors == self->world_size;
    if (sum->ranks[message->peer].has_sent)
        return is_whole ? ANSWER : 0;
    if (message->kind == QUERY)
        return RESEND;
    for (uint32_t i = 0; i < message->lanes; i++)
        sum->values[i] = combine(message->operation, sum->values[i], be32toh(lanes[i]));
    sum->lanes = message->lanes;
    sum->ranks[message->peer].has_sent = true;
    sum->ranks[message->peer].was_marked = message->marked;
    return ++sum->contributors == self->world_size ? RESULT : 0;
}

bool reducer_read(struct reducer *self, struct message *message, lane_t *lanes) {
    const struct sum *sum = sum_of(self, message->slot, message->round);
    if (sum->round != message->round)
        return false;
    for (uint32_t i = 0; i < sum->lanes; i++)
        lanes[i] = htobe32(sum->values[i]);
    message->lanes = sum->lanes;
    message->marked = sum->ranks[message->peer].was_marked;
    return true;
}
