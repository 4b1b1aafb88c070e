/*
 * A receiver's messages. Each packet has its payload's offset, so it is taken as it comes, in any
 * order, and nothing is held back. Messages complete in the order in which they were sent.
 */
#ifndef TREADLE_SPRAY_INBOX_H
#define TREADLE_SPRAY_INBOX_H

#include "containers.h"
#include "wire.h"

/* The last packet of a message, and the offset just after it. */
struct message_end {
    uint64_t packet, offset;
};

struct inbox {
    struct fifo ends; /* of the incomplete messages whose last packet has come, in order */
    uint64_t offset;  /* where the oldest incomplete message starts */
    uint32_t completed;
};

static inline struct message_end *inbox_end(const struct inbox *inbox, uint64_t place) {
    return ring_at(&inbox->ends.ring, sizeof(struct message_end), place);
}

/* Takes a packet that had not come before. Returns false when memory is short. */
static inline bool inbox_take(struct inbox *inbox, uint64_t number, const struct packet *packet) {
    if (!(packet->flags & ENDS_MESSAGE))
        return true;
    if (!fifo_push(&inbox->ends, sizeof(struct message_end)))
        return false;
    uint64_t place = inbox->ends.end - 1;
    for (; place > inbox->ends.first && inbox_end(inbox, place - 1)->packet > number; place--)
        *inbox_end(inbox, place) = *inbox_end(inbox, place - 1);
    *inbox_end(inbox, place) = (struct message_end){number, packet->offset + packet->payload_bytes};
    return true;
}

/* Completes the oldest message, if all of it is before the packet `expected`. */
static inline bool inbox_complete(struct inbox *inbox, uint64_t expected,
                                  struct nic_completion *completion) {
    if (fifo_empty(&inbox->ends) || inbox_end(inbox, inbox->ends.first)->packet >= expected)
        return false;
    uint64_t end = inbox_end(inbox, inbox->ends.first++)->offset;
    *completion = (struct nic_completion){.outcome = NIC_RECEIVED,
                                          .message = inbox->completed++,
                                          .size_bytes = (end - inbox->offset) & OFFSET_MASK};
    inbox->offset = end;
    return true;
}

#endif
