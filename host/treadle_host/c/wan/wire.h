/*
 * The frames: Ethernet | IPv4 | UDP | header | payload. The UDP source port chooses the path.
 *
 *   byte  0  kind, flags, path, the destination's place
 *         4  partition
 *         8  CRC-32C of all that follows it
 *        12  the packet's number on its path; in an ACK, the highest that has come
 *        16  the source's place, then 3 bytes of queue pair
 *   data 20  message number, 6 bytes of its size, 2 of a full packet's payload
 *        32  the group: its first packet, stride and size; then this packet's position in it
 *   ACK  20  how many of the path's packets were marked, then 256 bits for those that have come
 */
#ifndef TREADLE_WAN_WIRE_H
#define TREADLE_WAN_WIRE_H

#include "datagram.h"
#include "wan.h"

enum packet_kind { DATA = 1, PROBE, ACK };
enum packet_flags { WANTS_ACK = 1, IS_UNRELIABLE = 2 };
enum { ACK_WINDOW = 256 };

/* The packets `first`, `first + stride` and so on of a message. A `size` of 0 means no code, and
 * only `first`. Positions from WAN_MAX_GROUP on are the group's parity. */
struct group {
    uint32_t first;
    uint8_t stride, size;
};

/* A number's bit is at that number modulo ACK_WINDOW. */
struct arrivals {
    uint32_t highest, marked;
    uint8_t bits[ACK_WINDOW / 8];
};

struct packet {
    enum packet_kind kind;
    uint8_t flags, path, peer_place;
    uint32_t peer_ip, number;
    uint16_t source_port;
    bool is_marked;

    uint32_t queue_pair, message; /* without the place */
    uint64_t size_bytes;
    uint16_t full_bytes;
    struct group group;
    uint8_t position;
    uint32_t payload_bytes;
    const uint8_t *payload; /* NULL if the frame stores none */

    struct arrivals arrivals;
};

static inline bool has_bit(const uint8_t *bits, uint32_t at) { return bits[at / 8] >> at % 8 & 1; }
static inline void set_bit(uint8_t *bits, uint32_t at) { bits[at / 8] |= 1 << at % 8; }

static inline uint64_t packets_of(uint64_t size_bytes, uint32_t full_bytes) {
    return size_bytes ? (size_bytes - 1) / full_bytes + 1 : 1;
}

/* A parity packet is as long as its message's first. */
static inline uint32_t bytes_of_packet(uint64_t size_bytes, uint32_t full_bytes, uint64_t index) {
    uint64_t left = size_bytes - index * full_bytes;
    return left < full_bytes ? (uint32_t)left : full_bytes;
}

/* Writes the headers. With `has_payload`, the caller has put that at WAN_DATA_OVERHEAD. */
void wire_write(struct engine_frame *frame, const struct wan_config *config,
                const struct packet *packet, bool has_payload);

/* A good data packet lies within its message, and has the length that its place there calls for. */
enum frame_reading wire_read(const struct engine_frame *frame, const struct wan_config *config,
                             struct packet *packet);

#endif
