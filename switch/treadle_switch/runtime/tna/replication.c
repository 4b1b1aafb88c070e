/* Tofino's packet replication engine. The unicast port, two multicast groups and the CPU each get
 * their own copies. */
#include "replication.h"

#include <stdlib.h>

typedef struct {
    tsw_switch *sw;
    const tna_chip *chip;
    const tna_destination *to;
    tsw_packet pattern;
    u32 count;
} copies;

static void copy_to(copies *made, u32 port, u16 rid, u8 flags) {
    tsw_switch *sw = made->sw;
    tsw_body *body = made->pattern.body;
    if (!tna_port_exists(port)) return tsw_count(sw, TSW_DROP_NO_SUCH_PORT);
    tsw_packet *packet = made->count++ ? malloc(sizeof *packet) : &body->first;
    if (UNLIKELY(!packet)) return tsw_count(sw, TSW_DROP_NO_MEMORY);
    *packet = made->pattern;
    packet->port = port;
    packet->replica_id = rid;
    packet->flags |= flags;
    body->references++;
    tsw_trace(sw, TSW_TRACE_ENQUEUE, port, packet->priority);
    sw->hooks.enqueue(sw->hooks.context, packet);
}

static bool contains(const tna_list *list, u16 item) {
    for (u32 i = 0; i < list->count; i++)
        if (list->items[i] == item) return true;
    return false;
}

static bool is_live(const tna_chip *chip, u16 port) {
    return !chip->ports[port].not_forwarding && !chip->ports[port].has_failed;
}

/* Returns the port that the hash picks. If it is not live, the hash picks among those that are. */
static u32 choose_in_lag(const copies *made, const tna_lag *lag, u16 rid) {
    u32 hash = made->to->level2_mcast_hash, count = lag->ports.count, live = 0;
    if (made->sw->active->tna.generation == 2) hash = (hash ^ rid) % (1 << 13);
    u16 ports[TSW_PORTS];
    if (!count) return TNA_INVALID;
    u32 index = hash % ((u64)lag->remote_before + count + lag->remote_after) - lag->remote_before;
    if (index >= count) return TNA_INVALID;
    u16 first_choice = lag->ports.items[index];
    if (is_live(made->chip, first_choice)) return first_choice;
    for (u32 i = 0; i < count; i++)
        if (is_live(made->chip, lag->ports.items[i])) ports[live++] = lag->ports.items[i];
    return live ? ports[hash % live] : first_choice;
}

static void copy_to_node(copies *made, const tna_node *node) {
    const tna_chip *chip = made->chip;
    const tna_list *pruned = &chip->pruned[made->to->level2_exclusion_id % TNA_PRUNE_SETS];
    bool prunes = made->to->rid == node->rid || made->to->rid == chip->global_rid;
    u8 flags = TNA_FIRST_OF_RID;
    for (u32 i = 0; i < node->ports.count + node->lags.count; i++) {
        u32 port = i < node->ports.count
                       ? node->ports.items[i]
                       : choose_in_lag(made, &chip->lags[node->lags.items[i - node->ports.count]],
                                       node->rid);
        if (port == TNA_INVALID || (prunes && contains(pruned, port))) continue;
        if (chip->port_protection && !is_live(chip, port) && chip->ports[port].backup)
            port = chip->ports[port].backup - 1;
        copy_to(made, port, node->rid, flags);
        flags = 0;
    }
}

/* The hash picks one of 32 slots. If that is empty, the hash picks among those that are not. */
static const tna_node *choose_node(const tna_branch *branch, u32 hash) {
    u32 slot = 1u << hash % 32;
    if (branch->slots & slot) return &branch->nodes[__builtin_popcount(branch->slots & (slot - 1))];
    return &branch->nodes[hash % branch->count];
}

static void copy_to_group(copies *made, u32 id) {
    if (id & TNA_INVALID) return;
    const tna_group *group = made->chip->groups[id];
    if (!group || !group->count) return tsw_count(made->sw, TSW_DROP_NO_REPLICAS);
    for (const tna_branch *b = group->branches; b < group->branches + group->count; b++)
        if (b->count && b->exclusion_id != made->to->level1_exclusion_id)
            copy_to_node(made, choose_node(b, made->to->level1_mcast_hash));
}

void tna_replicate(tsw_switch *sw, tna_body *body, const tna_destination *to) {
    copies made = {sw, sw->chip, to, body->shared.first, 0};
    made.pattern.body = &body->shared;
    made.pattern.priority = tna_queue_of(sw, to->qid);
    made.pattern.flags = to->bypass_egress ? TNA_BYPASSES_EGRESS : 0;
    body->shared.references = 1; /* held until the end, because a hook may discard a copy at once */
    if (!(to->ucast_egress_port & TNA_INVALID))
        copy_to(&made, to->ucast_egress_port, 0, to->deflect_on_drop ? TNA_DEFLECTS : 0);
    copy_to_group(&made, to->mcast_grp_a);
    copy_to_group(&made, to->mcast_grp_b);
    if (to->copy_to_cpu)
        copy_to(&made, made.chip->cpu.is_set ? made.chip->cpu.port : TNA_INVALID, 0,
                TNA_FIRST_OF_RID);
    tsw_release_body(&body->shared);
}

bool tna_deflect(tsw_switch *sw, tsw_packet *packet) {
    const tna_queue *to = &((tna_chip *)sw->chip)->deflections[tna_pipe_of(packet->port)];
    if (!(packet->flags & TNA_DEFLECTS) || !to->is_set) return false;
    packet->flags ^= TNA_DEFLECTS | TNA_DEFLECTED;
    packet->replica_id = packet->priority * TSW_PORTS + packet->port;
    packet->port = to->port;
    packet->priority = tna_queue_of(sw, to->queue);
    return true;
}
