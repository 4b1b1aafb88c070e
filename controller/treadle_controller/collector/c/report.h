/* Parses one telemetry report from untrusted bytes. See p4src/common/telemetry.p4. */
#pragma once

#include "collector.h"

enum { INT_NODE = 0x8000, INT_PORTS = 0x4000, INT_LATENCY = 0x2000, INT_QUEUE = 0x1000 };
enum { INT_INGRESS_TIME = 0x0800, REPORT_NO_PORT = 0xFFFF };

struct bytes {
    const uint8_t *data;
    uint32_t size;
};

struct group {
    uint32_t node, hardware_id, sequence;
};

struct report {
    bool dropped, congested, tracked;
    bool same_stack, has_stack;
    uint16_t metadata_bits;
    uint8_t reason;
    struct hop hop;
    struct flow_key flow;
    struct stack stack;
};

/* A sprayed flow's packets take many paths, by the low byte of their source port. */
static inline bool is_sprayed(const struct flow_key *flow) {
    enum { UDP = 17, UDP_PORT_SPRAY = 49150 };
    return flow->protocol == UDP && flow->destination_port == UDP_PORT_SPRAY;
}

static inline uint32_t load(const uint8_t *data, uint32_t size) {
    uint32_t value = 0;
    while (size--)
        value = value << 8 | *data++;
    return value;
}

/* Each reads from the front of `rest`, and moves past it. False means that it is malformed. */
bool read_envelope(struct bytes *rest);
bool read_group(struct bytes *rest, struct group *group);
bool read_report(struct bytes *rest, uint32_t node, struct report *report);
