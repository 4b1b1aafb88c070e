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

void wide_divide(tsw_context *c, u64 *restrict out, u32 n, const u64 *a, const u64 *b) {
    u64 *quotient = out, *remainder = out + n;
    EACH_WORD(i, 2 * n) out[i] = 0;
    if (wide_compare(b, remainder, n, false) == 0) {
        tsw_count(c->sw, TSW_FAULT_DIVISION_BY_ZERO);
        return;
    }
    for (u32 bit = 64 * n; bit--;) {
        u64 carry = a[bit / 64] >> bit % 64 & 1;
        EACH_WORD(i, n) {
            u64 word = remainder[i];
            remainder[i] = word << 1 | carry;
            carry = word >> 63;
        }
        if (carry || wide_compare(remainder, b, n, false) >= 0) {
            wide_subtract(remainder, n, remainder, b);
            quotient[bit / 64] |= (u64)1 << bit % 64;
        }
    }
}
