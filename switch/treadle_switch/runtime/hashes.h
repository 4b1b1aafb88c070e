/* v1model's hash and checksum algorithms. */
#pragma once

#include "bits.h"

/* Entry [k][b] is the remainder of byte b followed by k zero bytes, so the lookups of one step do
 * not wait for each other. */
enum { CRC_STEP = 12 };
typedef u32 tsw_crc_table[CRC_STEP][256];
extern tsw_crc_table tsw_crc16_table, tsw_crc32_table;

INLINE u32 crc_step(tsw_crc_table table, u32 crc, const u8 *bytes, size_t size) {
    u32 next = shift_right(crc, 8 * size);
#pragma GCC unroll 12
    for (size_t i = 0; i < size; i++)
        next ^= table[size - 1 - i][(u8)(bytes[i] ^ shift_right(crc, 8 * i))];
    return next;
}

INLINE u32 reflected_crc(tsw_crc_table table, u32 crc, const u8 *bytes, size_t size) {
    for (; size > CRC_STEP; size -= CRC_STEP, bytes += CRC_STEP)
        crc = crc_step(table, crc, bytes, CRC_STEP);
    return crc_step(table, crc, bytes, size);
}

INLINE u64 hash_crc16(const u8 *bytes, size_t size) {
    return reflected_crc(tsw_crc16_table, 0, bytes, size);
}

INLINE u64 hash_crc32(const u8 *bytes, size_t size) {
    return (u32)~reflected_crc(tsw_crc32_table, UINT32_MAX, bytes, size);
}

u64 hash_crc8(const u8 *bytes, size_t size);
u64 hash_crc64(const u8 *bytes, size_t size);
u64 hash_crc_ccitt(const u8 *bytes, size_t size);
u64 hash_xxh64(const u8 *bytes, size_t size);

/* The last, short word of an input is padded with zeros on the right. */
INLINE u32 padded_word(const u8 *bytes, size_t size) {
    return load_big_endian(bytes, size) << 8 * (4 - size);
}

/* An Internet checksum in progress. It can take its input in pieces, where they lie. */
typedef struct {
    u64 sum;
    bool is_odd; /* after an odd number of bytes, the next ones weigh 256 times as much */
} tsw_checksum;

INLINE void checksum_add(tsw_checksum *checksum, const u8 *bytes, size_t size) {
    u64 sum = padded_word(bytes + size - size % 4, size % 4);
    for (size_t i = 0; i + 4 <= size; i += 4) sum += load_big_endian(bytes + i, 4);
    checksum->sum += checksum->is_odd ? sum << 8 : sum;
    checksum->is_odd ^= size % 2;
}

INLINE u64 checksum_result(const tsw_checksum *checksum) {
    u32 folded;
    bool carry = __builtin_add_overflow((u32)checksum->sum, (u32)(checksum->sum >> 32), &folded);
    folded += carry;
    return ~(folded + (folded << 16 | folded >> 16)) >> 16;
}

INLINE u64 hash_csum16(const u8 *bytes, size_t size) {
    tsw_checksum checksum = {0};
    checksum_add(&checksum, bytes, size);
    return checksum_result(&checksum);
}

INLINE u64 hash_xor32(const u8 *bytes, size_t size) {
    u32 sum = padded_word(bytes + size - size % 4, size % 4);
    for (size_t i = 0; i + 4 <= size; i += 4) sum ^= load_big_endian(bytes + i, 4);
    return sum;
}

INLINE u64 hash_xor16(const u8 *bytes, size_t size) {
    u64 sum = hash_xor32(bytes, size);
    return (sum ^ sum >> 16) & 0xffff;
}

INLINE u64 hash_identity(const u8 *bytes, size_t size) {
    return load_big_endian(bytes, MIN(size, 8));
}
