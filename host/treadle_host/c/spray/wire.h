/*
 * The packets of the spraying transport. The format is Treadle's own, and not Ultra Ethernet's.
 *
 *   every packet:  Ethernet | IPv4 | UDP | kind:4 flags:4 | queue pair:24 | number:32 | total:32
 *   DATA adds:     offset:48 | payload
 *   ACK adds:      serial:16 | first word:16 | held ns:32 | up to 16 words:64 of bitmap
 *   NACK adds:     serial:16
 *
 * The UDP source port's low byte is the entropy, which picks the path. Its high byte is the same
 * for all of a queue pair's packets, and is what switches and the collector know the flow by. A
 * reply has the source port of the packet that it answers.
 *
 * A DATA packet's headers are exactly the shortest Ethernet frame, which is what trimming leaves.
 * p4src/common/spraying.p4 has the DSCP values.
 */
#ifndef TREADLE_SPRAY_WIRE_H
#define TREADLE_SPRAY_WIRE_H

#include "datagram.h"
#include "spray.h"

enum {
    SPRAY_UDP_PORT = 49150,
    DATA_HEADER_BYTES = 60,
    ACK_HEADER_BYTES = 62,
    WORD_BITS = 64,
    MAX_ACK_WORDS = 16,
    MAX_CONTROL_BYTES = ACK_HEADER_BYTES + MAX_ACK_WORDS * WORD_BITS / 8,
    /* From a queue pair's oldest unacknowledged packet to its newest. */
    MAX_PACKET_SPAN = 1 << 18,
};

#define OFFSET_MASK ((UINT64_C(1) << 48) - 1)

enum kind {
    /* From the sender. Their `total` is the credit that it wants, or 0. */
    DATA = 1,
    PROBE = 2,   /* asks for an ACK. It queues with the data, so it shows what should have come. */
    REQUEST = 3, /* asks for a CREDIT */
    /* From the receiver. */
    ACK = 4,    /* `total` packets have all come, and so have those in the bitmap */
    NACK = 5,   /* packet `number` came trimmed */
    CREDIT = 6, /* `total` is the credit granted so far */
};

enum flag {
    WANTS_ACK = 1,     /* of DATA */
    ENDS_MESSAGE = 2,  /* of DATA */
    WAS_MARKED = 1,    /* of an ACK or a NACK: packet `number` had a congestion mark */
    ANSWERS_PROBE = 2, /* of an ACK, whose `number` then means nothing */
    AT_LAST_HOP = 2,   /* of a NACK: where it was trimmed, so no other path would have helped */
};

enum trimming { NOT_TRIMMED, TRIMMED_IN_FABRIC, TRIMMED_AT_LAST_HOP };

struct packet {
    enum kind kind;
    uint8_t flags;
    uint32_t peer_ip, queue_pair;
    uint16_t source_port;
    /* A sender numbers every transmission, repeats too, in the IPv4 id. An ACK or a NACK has the
     * serial number of the transmission that it answers. */
    uint16_t serial;
    uint32_t number, total; /* modulo 2^32: see `unwrap` */

    uint64_t offset; /* of a DATA packet's payload among the queue pair's bytes */
    uint32_t payload_bytes;

    uint32_t held_ns; /* from the arrival of packet `number` until its ACK */
    /* Bit b of word w stands for packet 64 x (total / 64 + first_word + w) + b. */
    uint16_t first_word, word_count;
    const uint8_t *words; /* in a packet that was read */

    /* Only in a packet that was read. */
    bool marked;
    enum trimming trimming;
};

/* Writes the headers, up to any payload or bitmap, and returns the whole frame's length. */
uint32_t wire_write(uint8_t *data, const struct spray_config *, const struct packet *);
enum frame_reading wire_read(const struct engine_frame *, const struct spray_config *,
                             struct packet *);

static inline uint64_t load_word(const uint8_t *words, uint32_t index) {
    return (uint64_t)load32(words + 8 * index) << 32 | load32(words + 8 * index + 4);
}

static inline void store_word(uint8_t *words, uint32_t index, uint64_t word) {
    store32(words + 8 * index, (uint32_t)(word >> 32));
    store32(words + 8 * index + 4, (uint32_t)word);
}

/* Returns the count nearest to `near` that has these low 32 bits. It may be negative. */
static inline int64_t unwrap(uint32_t low_bits, uint64_t near) {
    return (int64_t)near + (int32_t)(low_bits - (uint32_t)near);
}

#endif
