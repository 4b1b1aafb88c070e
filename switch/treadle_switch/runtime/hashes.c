/* The tables behind the CRCs, and the hashes that are too rare to inline. */
#include "hashes.h"

tsw_crc_table tsw_crc16_table, tsw_crc32_table;

static void fill(tsw_crc_table table, u32 reflected_polynomial) {
    for (u32 byte = 0; byte < 256; byte++) {
        u32 crc = byte;
        for (int zeros = 0; zeros < CRC_STEP; zeros++) {
            for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? reflected_polynomial : 0);
            table[zeros][byte] = crc;
        }
    }
}

__attribute__((constructor)) static void fill_tables(void) {
    fill(tsw_crc16_table, 0xa001);
    fill(tsw_crc32_table, 0xedb88320);
}

u64 hash_crc8(const u8 *bytes, size_t size) {
    u8 crc = 0;
    while (size--) {
        crc ^= *bytes++;
        for (int bit = 0; bit < 8; bit++) crc = crc << 1 ^ (crc & 0x80 ? 0x07 : 0);
    }
    return crc;
}

u64 hash_crc64(const u8 *bytes, size_t size) {
    u64 crc = 0;
    while (size--) {
        crc ^= *bytes++;
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0xd800000000000000 : 0);
    }
    return crc;
}

u64 hash_crc_ccitt(const u8 *bytes, size_t size) {
    u16 crc = 0xffff;
    while (size--) {
        crc ^= *bytes++ << 8;
        for (int bit = 0; bit < 8; bit++) crc = crc << 1 ^ (crc & 0x8000 ? 0x1021 : 0);
    }
    return crc;
}

/* xxHash's XXH64, with a seed of 0. */
static const u64 P1 = 0x9e3779b185ebca87, P2 = 0xc2b2ae3d27d4eb4f, P3 = 0x165667b19e3779f9,
                 P4 = 0x85ebca77c2b2ae63, P5 = 0x27d4eb2f165667c5;

static u64 rotate(u64 x, int by) { return x << by | x >> (64 - by); }
static u64 stir(u64 lane, u64 input) { return rotate(lane + input * P2, 31) * P1; }

static u64 take_little_endian(const u8 **bytes, size_t size) {
    u64 value = __builtin_bswap64(load_big_endian(*bytes, size)) >> (64 - 8 * size);
    *bytes += size;
    return value;
}

u64 hash_xxh64(const u8 *at, size_t size) {
    const u8 *end = at + size;
    u64 hash = P5;
    if (size >= 32) {
        u64 lanes[] = {P1 + P2, P2, 0, -P1};
        while (end - at >= 32)
            for (int i = 0; i < 4; i++) lanes[i] = stir(lanes[i], take_little_endian(&at, 8));
        hash = rotate(lanes[0], 1) + rotate(lanes[1], 7) + rotate(lanes[2], 12) +
               rotate(lanes[3], 18);
        for (int i = 0; i < 4; i++) hash = (hash ^ stir(0, lanes[i])) * P1 + P4;
    }
    hash += size;
    while (end - at >= 8) hash = rotate(hash ^ stir(0, take_little_endian(&at, 8)), 27) * P1 + P4;
    if (end - at >= 4) hash = rotate(hash ^ take_little_endian(&at, 4) * P1, 23) * P2 + P3;
    while (at < end) hash = rotate(hash ^ *at++ * P5, 11) * P1;
    hash = (hash ^ hash >> 33) * P2;
    hash = (hash ^ hash >> 29) * P3;
    return hash ^ hash >> 32;
}
