/* The operations on bits that are too rare to inline. */
#include "wide.h"

void tsw_copy_unaligned(u8 *to, u32 to_offset, const u8 *from, u32 from_offset, u32 width) {
    for (u32 done = 0; done < width; done += 56) {
        u32 step = MIN(56, width - done);
        put_bits(to, to_offset + done, step, get_bits(from, from_offset + done, step));
    }
}

void wide_multiply(u64 *restrict out, u32 n, const u64 *a, const u64 *b) {
    EACH_WORD(i, n) out[i] = 0;
    EACH_WORD(i, n) {
        unsigned __int128 sum = 0;
        EACH_WORD(j, n - i) {
            sum = (sum >> 64) + (unsigned __int128)a[i] * b[j] + out[i + j];
            out[i + j] = sum;
        }
    }
}
