#include "report.h"

#include <stddef.h>
#include <string.h>

enum { ETHERTYPE_IPV4 = 0x0800, ETHERTYPE_BIER = 0xAB37, ETHERTYPE_AGGREGATION = 0x88B5 };
enum { PROTOCOL_TCP = 6, PROTOCOL_UDP = 17, UDP_PORT_INT = 1021 };
enum { TYPE_INNER_ONLY = 0, TYPE_INT = 1, INNER_ETHERNET = 3, INNER_IPV4 = 4, TO_THE_END = 0xFF };
enum { REPORT_DROP = 0x0001, INT_DOMAIN = 0x5452, REPORT_STATUS_SAME_STACK = 1 };
enum { INT_DOMAIN_LOAD = 0x8000, INT_KNOWN = 0xFF80, INT_TWO_WORDS = 0x0E00 };
enum { SHIM_MD_AFTER_NEW_UDP = 1 << 2 | 2 }; /* type 1, NPT 2 */

static const uint8_t DETOUR_MAC[] = {0x02, 0x54, 0x52, 0x4C, 0x00, 0x01};

/* Returns the next `size` bytes, or NULL if there are fewer. Every read goes through this. */
static const uint8_t *take(struct bytes *rest, uint32_t size) {
    if (size > rest->size)
        return NULL;
    rest->data += size;
    rest->size -= size;
    return rest->data - size;
}

static uint32_t bytes_for(uint16_t bits) {
    return 4 * (__builtin_popcount(bits) + __builtin_popcount(bits & INT_TWO_WORDS));
}

static const uint8_t *take_ipv4(struct bytes *rest) {
    const uint8_t *ip = take(rest, 20);
    return ip && ip[0] >> 4 == 4 && (ip[0] & 15) >= 5 && take(rest, 4 * (ip[0] & 15) - 20) ? ip
                                                                                           : NULL;
}

bool read_envelope(struct bytes *rest) {
    const uint8_t *ethernet, *ip, *udp;
    if (!(ethernet = take(rest, 14)) || load(ethernet + 12, 2) != ETHERTYPE_IPV4 ||
        !(ip = take_ipv4(rest)) || ip[9] != PROTOCOL_UDP || !(udp = take(rest, 8)))
        return false;
    uint32_t length = load(udp + 4, 2);
    if (length < 8 || length - 8 > rest->size)
        return false;
    rest->size = length - 8;
    return true;
}

bool read_group(struct bytes *rest, struct group *group) {
    const uint8_t *header = take(rest, 8);
    if (!header || header[0] >> 4 != 2)
        return false;
    uint32_t word = load(header, 4);
    *group = (struct group){load(header + 4, 4), word >> 22 & 0x3F, word & 0x3FFFFF};
    return true;
}

/* Reads what follows INT's UDP header. */
static bool read_stack(struct bytes *rest, struct report *report) {
    const uint8_t *shim = take(rest, 16), *data;
    if (!shim || shim[0] >> 2 != SHIM_MD_AFTER_NEW_UDP || shim[1] < 3)
        return false;
    const uint8_t *header = shim + 4;
    struct stack *stack = &report->stack;
    report->flow.protocol = shim[3];
    stack->bytes = 4 * (shim[1] - 3);
    stack->hop_bytes = 4 * (header[2] & 0x1F);
    stack->instructions = load(header + 4, 2);
    if (load(header + 6, 2) == INT_DOMAIN) /* another domain's bits mean something else */
        stack->domain_instructions = load(header + 8, 2) & INT_DOMAIN_LOAD;
    stack->complete = !(header[0] & 0x06); /* flags E (hop limit exceeded) and M (MTU exceeded) */
    uint32_t asked = bytes_for(stack->instructions & INT_KNOWN) + 8 * !!stack->domain_instructions;
    if (!asked || asked > stack->hop_bytes || stack->bytes % stack->hop_bytes ||
        stack->bytes > sizeof stack->data || !(data = take(rest, stack->bytes)))
        return false;
    memcpy(stack->data, data, stack->bytes);
    return report->has_stack = true;
}

/* An application may use INT's UDP port too. Real INT has no UDP checksum, and is version 2. */
static bool is_int(struct bytes datagram) {
    const uint8_t *udp = take(&datagram, 13);
    return udp && load(udp + 2, 2) == UDP_PORT_INT && load(udp + 4, 2) >= 24 && !load(udp + 6, 2) &&
           udp[12] >> 4 == 2;
}

static bool read_ip_flow(struct bytes *rest, struct report *report) {
    struct flow_key *flow = &report->flow;
    const uint8_t *ip = take_ipv4(rest), *ports;
    if (!ip)
        return false;
    *flow = (struct flow_key){load(ip + 12, 4), load(ip + 16, 4), 0, 0, FLOW_IP, ip[9]};
    if (load(ip + 6, 2) & 0x3FFF || (ip[9] != PROTOCOL_TCP && ip[9] != PROTOCOL_UDP))
        return true;
    if (ip[9] == PROTOCOL_UDP && is_int(*rest) && !(take(rest, 8) && read_stack(rest, report)))
        return false;
    if (!(ports = take(rest, 4)))
        return false;
    flow->source_port = load(ports, 2);
    flow->destination_port = load(ports + 2, 2);
    if (is_sprayed(flow))
        flow->source_port &= 0xFF00;
    return true;
}

static bool read_flow(struct bytes *rest, struct report *report) {
    const uint8_t *ethernet = take(rest, 14), *header;
    if (!ethernet)
        return false;
    struct flow_key *flow = &report->flow;
    switch (flow->source = load(ethernet + 12, 2)) {
    case ETHERTYPE_IPV4:
        return read_ip_flow(rest, report);
    case ETHERTYPE_BIER:
        /* A detoured packet has the 10 bytes of bier_detour_h before its BIER header. */
        if (!take(rest, memcmp(ethernet + 6, DETOUR_MAC, 6) ? 0 : 10) || !(header = take(rest, 12)))
            return false;
        *flow =
            (struct flow_key){load(header + 10, 2), load(header, 2) >> 4, .kind = FLOW_MULTICAST};
        return true;
    case ETHERTYPE_AGGREGATION:
        if (!(header = take(rest, 4)))
            return false;
        *flow = (struct flow_key){.destination = load(header + 2, 2), .kind = FLOW_AGGREGATION};
    }
    return true;
}

static bool read_metadata(struct bytes *rest, uint32_t size, struct report *report) {
    const uint8_t *fixed = take(rest, 8), *at;
    if (!fixed || !(at = take(rest, size)))
        return false;
    /* In a report, the bit that means "node id" in INT is reserved. The group header has the id. */
    uint16_t bits = report->metadata_bits = load(fixed, 2) & ~INT_NODE;
    if (bytes_for(bits) > size)
        return false;
    report->same_stack =
        load(fixed + 2, 2) == INT_DOMAIN && load(fixed + 6, 2) == REPORT_STATUS_SAME_STACK;
    struct hop *hop = &report->hop;
    if (bits & REPORT_DROP) {
        hop->queue = at[bytes_for(bits) - 4];
        report->reason = at[bytes_for(bits) - 3];
    }
    if (bits & INT_PORTS) {
        hop->ingress_port = load(at, 2);
        hop->egress_port = load(at + 2, 2);
        at += 4;
    }
    if (bits & INT_LATENCY) {
        hop->latency = load(at, 4);
        at += 4;
    }
    if (bits & INT_QUEUE) {
        hop->queue = at[0];
        hop->depth = load(at + 1, 3);
        at += 4;
    }
    if (bits & INT_INGRESS_TIME)
        hop->ingress_time = (uint64_t)load(at, 4) << 32 | load(at + 4, 4);
    return true;
}

bool read_report(struct bytes *rest, uint32_t node, struct report *report) {
    const uint8_t *header = take(rest, 4);
    if (!header)
        return false;
    struct bytes body = {.size = header[1] == TO_THE_END ? rest->size : 4u * header[1]};
    if (!(body.data = take(rest, body.size)))
        return false;
    memset(report, 0, offsetof(struct report, stack.data));
    report->dropped = header[3] & 0x80;
    report->congested = header[3] & 0x40;
    report->tracked = header[3] & 0x20;
    report->hop = (struct hop){.node = node, .ingress_port = REPORT_NO_PORT,
                               .egress_port = REPORT_NO_PORT};
    uint8_t type = header[0] >> 4, inner = header[0] & 15;
    if (type == TYPE_INT ? !read_metadata(&body, 4 * header[2], report) : type != TYPE_INNER_ONLY)
        return false;
    bool whole = inner == INNER_ETHERNET ? read_flow(&body, report)
                                         : inner == INNER_IPV4 && read_ip_flow(&body, report);
    /*
     * Only the report of a tracked flow needs the packet's headers to parse. A drop or queue report
     * is valid without them: the packet may have been dropped for being malformed.
     */
    return whole || !report->tracked;
}
