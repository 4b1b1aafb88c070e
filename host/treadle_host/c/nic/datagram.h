/* The Ethernet, IPv4 and UDP headers of a NIC's frames. In-band network telemetry (INT) that the
 * fabric delivers lies between the last two, behind a UDP header of its own. */
#ifndef TREADLE_NIC_DATAGRAM_H
#define TREADLE_NIC_DATAGRAM_H

#include <endian.h>
#include <string.h>

#include "engine.h"

enum {
    ETHER_TYPE_IPV4 = 0x0800,
    IP_AT = 14,
    IP_BYTES = 20,
    UDP_AT = IP_AT + IP_BYTES,
    UDP_BYTES = 8,
    PROTOCOL_UDP = 17,
    INITIAL_TTL = 64,
    ECN_CAPABLE = 2,
    ECN_CONGESTED = 3,
    UDP_PORT_INT = 1021,
    INT_SHIM_AT = UDP_AT + UDP_BYTES,
    INT_STACK_AT = INT_SHIM_AT + 16,
};

enum frame_reading { FRAME_GOOD, FRAME_FOREIGN, FRAME_BAD };

struct datagram {
    uint64_t mac, gateway_mac;
    uint32_t ip, peer_ip;
    uint16_t source_port, destination_port;
    uint16_t identification;
    uint8_t dscp, ecn;
    uint32_t frame_bytes;
};

static inline uint32_t load16(const uint8_t *at) {
    uint16_t value;
    memcpy(&value, at, sizeof value);
    return be16toh(value);
}

static inline uint32_t load32(const uint8_t *at) {
    uint32_t value;
    memcpy(&value, at, sizeof value);
    return be32toh(value);
}

static inline uint64_t load48(const uint8_t *at) {
    return (uint64_t)load16(at) << 32 | load32(at + 2);
}

static inline void store16(uint8_t *at, uint32_t value) {
    memcpy(at, &(uint16_t){htobe16((uint16_t)value)}, 2);
}

static inline void store32(uint8_t *at, uint32_t value) {
    memcpy(at, &(uint32_t){htobe32(value)}, 4);
}

static inline void store48(uint8_t *at, uint64_t value) {
    store16(at, (uint32_t)(value >> 32));
    store32(at + 2, (uint32_t)value);
}

/* Writes the three headers. The UDP checksum is 0, which means none. */
static inline void datagram_write(uint8_t *data, const struct datagram *datagram) {
    const uint32_t dont_fragment = 0x4000, tos = (uint32_t)datagram->dscp << 2 | datagram->ecn;
    store48(data, datagram->gateway_mac);
    store48(data + 6, datagram->mac);
    store16(data + 12, ETHER_TYPE_IPV4);

    uint32_t ip[] = {0x45u << 24 | tos << 16 | (datagram->frame_bytes - IP_AT),
                     (uint32_t)datagram->identification << 16 | dont_fragment,
                     INITIAL_TTL << 24 | PROTOCOL_UDP << 16, datagram->ip, datagram->peer_ip};
    uint64_t sum = (uint64_t)ip[0] + ip[1] + ip[2] + ip[3] + ip[4];
    ip[2] |= (uint32_t)(0xFFFF - sum % 0xFFFF) % 0xFFFF;
#pragma GCC unroll 5
    for (int word = 0; word < 5; word++)
        store32(data + IP_AT + 4 * word, ip[word]);

    store32(data + UDP_AT, (uint32_t)datagram->source_port << 16 | datagram->destination_port);
    store32(data + UDP_AT + 4, (datagram->frame_bytes - UDP_AT) << 16);
}

/* Returns where a frame's own UDP header is, or 0 unless it is a whole datagram to `port`. */
static inline uint32_t datagram_find_udp(const struct engine_frame *frame, uint16_t port) {
    const uint8_t *data = frame->data;
    if (frame->stored < UDP_AT + UDP_BYTES || load16(data + 12) != ETHER_TYPE_IPV4 ||
        data[IP_AT] != 0x45 || data[IP_AT + 9] != PROTOCOL_UDP || load16(data + IP_AT + 6) & 0x3FFF)
        return 0;
    uint32_t at = UDP_AT;
    if (load16(data + at + 2) == UDP_PORT_INT) {
        if (frame->stored < INT_STACK_AT || data[INT_SHIM_AT + 3] != PROTOCOL_UDP)
            return 0;
        at = INT_SHIM_AT + 4 + 4u * data[INT_SHIM_AT + 1];
        if (at < INT_STACK_AT || frame->stored < at + UDP_BYTES)
            return 0;
    }
    return load16(data + at + 2) == port ? at : 0;
}

#endif
