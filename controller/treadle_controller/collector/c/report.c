#include "report.h"

enum { TYPE_INNER_ONLY = 0, TYPE_INT = 1, TO_THE_END = 0xFF };
enum { INNER_TLV = 1, INNER_ETHERNET = 3, TLV_ETHERNET = 1 };
enum { REPORT_DROP = 0x0001, REPORT_STATUS_SAME_STACK = 1 };

/* What a quoted packet may start with. Inner types and TLV types both count through these. */
static const uint16_t FIRST_HEADERS[] = {ETHERTYPE_ETHERNET, ETHERTYPE_IPV4, ETHERTYPE_IPV6};

static uint16_t first_header(uint32_t index) { return index < 3 ? FIRST_HEADERS[index] : 0; }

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

/* Reads a word of metadata. A switch fills with ones whatever it cannot supply. */
static uint32_t read_word(const uint8_t *at, uint16_t bit, struct hop *hop) {
    uint32_t word = load(at, 4);
    if (word != UINT32_MAX)
        return word;
    hop->known_bits &= ~bit;
    return 0;
}

static bool read_metadata(struct bytes *rest, uint32_t size, struct report *report) {
    const uint8_t *fixed = take(rest, 8), *at;
    if (!fixed || !(at = take(rest, size)))
        return false;
    struct hop *hop = &report->hop;
    /* In a report, the bit that means "node id" in INT is reserved. The group header has the id. */
    uint16_t bits = hop->metadata_bits = hop->known_bits = load(fixed, 2) & ~INT_NODE;
    if (bytes_for(bits) > size)
        return false;
    report->is_own = load(fixed + 2, 2) == INT_DOMAIN;
    report->same_stack = report->is_own && load(fixed + 6, 2) == REPORT_STATUS_SAME_STACK;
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
        hop->latency = read_word(at, INT_LATENCY, hop);
        at += 4;
    }
    if (bits & INT_QUEUE) {
        uint32_t word = read_word(at, INT_QUEUE, hop);
        hop->queue = word >> 24;
        hop->depth = word & 0xFFFFFF;
        at += 4;
    }
    if (bits & INT_INGRESS_TIME)
        hop->ingress_time = load64(at);
    return true;
}

/* Narrows a list of TLVs to the first that quotes a packet. `first` stays 0 if none does. */
static bool find_packet(struct bytes *contents, uint16_t *first) {
    while (contents->size) {
        const uint8_t *header = take(contents, 4), *value;
        if (!header || !(value = take(contents, 4 * header[1])))
            return false;
        if ((*first = first_header((header[0] >> 4) - TLV_ETHERNET))) {
            *contents = (struct bytes){value, 4 * header[1]};
            break;
        }
    }
    return true;
}

bool read_report(struct bytes *rest, uint32_t node, const struct int_settings *settings,
                 struct report *report) {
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
    report->intermediate = header[3] & 0x10;
    report->hop.node = node;
    report->hop.ingress_port = report->hop.egress_port = REPORT_NO_PORT;
    uint8_t type = header[0] >> 4, inner = header[0] & 15;
    if (type > TYPE_INT) {
        report->unshown = UNSHOWN_REPORT_TYPE;
        return true;
    }
    uint16_t first = first_header(inner - INNER_ETHERNET);
    if ((type == TYPE_INT && !read_metadata(&body, 4 * header[2], report)) ||
        (inner == INNER_TLV && !find_packet(&body, &first)))
        return false;
    report->unshown = first ? read_packet(body, first, settings, report) : UNSHOWN_NO_PACKET;
    return true;
}
