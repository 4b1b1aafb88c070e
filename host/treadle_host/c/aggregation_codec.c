/* The loops have no branches, so that the compiler turns each into vector instructions. */
#include "aggregation_codec.h"

#include <float.h>
#include <math.h>
#include <string.h>
#include <sys/param.h>
#ifdef __F16C__
#include <immintrin.h>
#endif

enum { MAX_BLOCK = 2 * MAX_LANES, NORM_STRIDE = 16, CACHE_LINE = 64, PREFETCH_BYTES = 4096 };

#define SIGN 0x80000000u
#define EXPONENT 0x7F800000u
/* In a lane that counts non-finite elements. NaN counts as both, as does their sum. */
#define ONE_PLUS_INFINITY 0x10000u
#define ONE_MINUS_INFINITY 1u

union number {
    float value;
    uint32_t bits;
};

static inline uint32_t bits_of(float value) { return (union number){.value = value}.bits; }
static inline float float_of(uint32_t bits) { return (union number){.bits = bits}.value; }

static inline uint32_t choose(bool condition, uint32_t yes, uint32_t no) {
    return no ^ ((yes ^ no) & -(uint32_t)condition);
}

static inline float finite_or_zero(float value) {
    return float_of(choose((bits_of(value) & EXPONENT) == EXPONENT, 0, bits_of(value)));
}

/* Adding 0.5 to a magnitude below 2^-14 leaves a float16 denormal in the low bits, and back. */
static inline float from_float16(uint16_t half) {
    uint32_t magnitude = half & 0x7FFFu;
    uint32_t bits = (magnitude << 13) + ((127 - 15) << 23);
    bits = choose(magnitude < 0x0400, bits_of(float_of(bits_of(0.5f) + magnitude) - 0.5f), bits);
    bits = choose(magnitude >= 0x7C00, bits | EXPONENT, bits);
    return float_of(bits | (uint32_t)(half >> 15) << 31);
}

static inline uint16_t to_float16(float value) {
    uint32_t magnitude = bits_of(value) & ~SIGN;
    uint32_t half = (magnitude - ((127 - 15) << 23) + 0x0FFF + (magnitude >> 13 & 1)) >> 13;
    uint32_t denormal = bits_of(float_of(magnitude) + 0.5f) - bits_of(0.5f);
    half = choose(magnitude < bits_of(0x1p-14f), denormal, MIN(half, 0x7C00));
    half = choose(magnitude > EXPONENT, 0x7E00, half);
    return (uint16_t)(half | (bits_of(value) & SIGN) >> 16);
}

static void widen_float16(const uint16_t *halves, float *restrict values, size_t count) {
    size_t i = 0;
#ifdef __F16C__
    for (; i + 8 <= count; i += 8)
        _mm256_storeu_ps(values + i, _mm256_cvtph_ps(_mm_loadu_si128((const void *)(halves + i))));
#endif
    for (; i < count; i++)
        values[i] = from_float16(halves[i]);
}

static void narrow_to_float16(const float *values, uint16_t *restrict halves, size_t count) {
    size_t i = 0;
#ifdef __F16C__
    for (; i + 8 <= count; i += 8)
        _mm_storeu_si128((void *)(halves + i),
                         _mm256_cvtps_ph(_mm256_loadu_ps(values + i), _MM_FROUND_TO_NEAREST_INT));
#endif
    for (; i < count; i++)
        halves[i] = to_float16(values[i]);
}

static inline uint16_t to_bfloat16(float value) {
    return (uint16_t)((bits_of(value) + 0x7FFF + (bits_of(value) >> 16 & 1)) >> 16);
}

/* Blocks come nearly in order. Asking early lets the memory work while the processor does. */
static void prefetch_after(const void *array, size_t first, size_t count, size_t size) {
    for (size_t byte = first * size; byte < (first + count) * size; byte += CACHE_LINE)
        __builtin_prefetch((const void *)((uintptr_t)array + byte + PREFETCH_BYTES));
}

static size_t element_bytes(const struct aggregation_request *request) {
    return request->type == ELEMENT_FLOAT16 || request->type == ELEMENT_BFLOAT16 ? 2 : 4;
}

/* Reads the input with its residual as floats, and pads with zeros up to `padded`. */
static void load(const struct codec *codec, size_t first, size_t count, size_t padded,
                 float *restrict values) {
    const struct aggregation_request *request = &codec->request;
    const uint16_t *halves = request->input;
    prefetch_after(request->input, first, count, element_bytes(request));
    if (request->type == ELEMENT_FLOAT16)
        widen_float16(halves + first, values, count);
    else if (request->type == ELEMENT_BFLOAT16)
        for (size_t i = 0; i < count; i++)
            values[i] = float_of((uint32_t)halves[first + i] << 16);
    else
        memcpy(values, (const float *)request->input + first, count * sizeof *values);
    if (request->residual) {
        prefetch_after(request->residual, first, count, sizeof(float));
        for (size_t i = 0; i < count; i++)
            values[i] += request->residual[first + i];
    }
    memset(values + count, 0, (padded - count) * sizeof *values);
}

static void store(const struct codec *codec, size_t first, size_t count,
                  const float *restrict values) {
    const struct aggregation_request *request = &codec->request;
    uint16_t *halves = request->output;
    prefetch_after(request->output, first, count, element_bytes(request));
    if (request->type == ELEMENT_FLOAT16)
        narrow_to_float16(values, halves + first, count);
    else if (request->type == ELEMENT_BFLOAT16)
        for (size_t i = 0; i < count; i++)
            halves[first + i] = to_bfloat16(values[i]);
    else
        memcpy((float *)request->output + first, values, count * sizeof *values);
}

/* A mean of integers sends each in two halves, so that it is right even if the sum overflows. */
static bool splits(const struct aggregation_request *request) {
    return request->type == ELEMENT_INT32 && request->mean;
}

struct codec codec_for(const struct aggregation_request *request, uint32_t world_size,
                       uint32_t lanes) {
    uint32_t block = request->pack ? 2 * lanes : splits(request) ? lanes / 2 : lanes;
    uint32_t largest_share = (request->pack ? INT16_MAX : INT32_MAX) / world_size;
    return (struct codec){
        .request = *request,
        .world_size = world_size,
        .lanes = lanes,
        .block_elements = block,
        .blocks = (request->count + block - 1) / block,
        .magnitude_bits = ilogb(largest_share),
    };
}

static size_t first_of(const struct codec *codec, uint32_t block) {
    return (size_t)block * codec->block_elements;
}

static size_t count_of(const struct codec *codec, uint32_t block) {
    return MIN(codec->block_elements, codec->request.count - first_of(codec, block));
}

uint32_t codec_lanes(const struct codec *codec, uint32_t block) {
    uint32_t elements = codec->block_elements;
    return whole_lanes((uint32_t)(count_of(codec, block) * codec->lanes + elements - 1) / elements);
}

/* The order of the additions is fixed, so the norm does not depend on the processor. */
static float norm_of(const float *values, size_t count) {
    double sums[NORM_STRIDE] = {0}, sum = 0;
    for (size_t row = 0; row < count; row += NORM_STRIDE)
        for (size_t i = 0; i < NORM_STRIDE; i++) {
            double value = finite_or_zero(values[row + i]);
            sums[i] += value * value;
        }
    for (size_t i = 0; i < NORM_STRIDE; i++)
        sum += sums[i];
    return (float)fmin(sqrt(sum), FLT_MAX);
}

struct block_survey codec_survey(const struct codec *codec, uint32_t block) {
    size_t first = first_of(codec, block), count = count_of(codec, block);
    uint32_t peak = 0, largest = 0;
    if (codec->request.type == ELEMENT_INT32) {
        for (size_t i = 0; i < count; i++)
            largest |= ((const uint32_t *)codec->request.input)[first + i];
        return (struct block_survey){.peak = largest != 0};
    }
    float values[MAX_BLOCK];
    load(codec, first, count, codec->block_elements, values);
    for (size_t i = 0; i < count; i++) {
        uint32_t magnitude = bits_of(values[i]) & ~SIGN;
        uint32_t finite = choose(magnitude < EXPONENT, magnitude, 0);
        largest = MAX(largest, magnitude);
        peak = MAX(peak, finite);
    }
    return (struct block_survey){
        .peak = peak,
        .norm = codec->request.prune > 0 ? bits_of(norm_of(values, codec->block_elements)) : 0,
        .has_non_finite = largest >= EXPONENT,
    };
}

/* In a block with this peak, the integer 1 stands for 2 to this power. */
static int step_exponent(const struct codec *codec, uint32_t peak) {
    return ilogbf(float_of(peak)) + 1 - codec->magnitude_bits;
}

static float power_of_two(int exponent) { return float_of((uint32_t)(exponent + 127) << 23); }

static void encode_integers(const struct codec *codec, uint32_t block, lane_t *restrict lanes) {
    const int32_t *input = (const int32_t *)codec->request.input + first_of(codec, block);
    size_t count = count_of(codec, block);
    memset(lanes, 0, codec_lanes(codec, block) * sizeof *lanes);
    if (splits(&codec->request))
        for (size_t i = 0; i < count; i++) {
            lanes[2 * i] = htobe32((uint32_t)(input[i] >> 16));
            lanes[2 * i + 1] = htobe32(input[i] & 0xFFFF);
        }
    else
        for (size_t i = 0; i < count; i++)
            lanes[i] = htobe32((uint32_t)input[i]);
}

static void decode_integers(const struct codec *codec, uint32_t block, const lane_t *lanes) {
    int32_t *restrict output = (int32_t *)codec->request.output + first_of(codec, block);
    size_t count = count_of(codec, block);
    double ranks = codec->world_size;
    if (splits(&codec->request))
        for (size_t i = 0; i < count; i++) {
            int32_t high = (int32_t)be32toh(lanes[2 * i]), low = (int32_t)be32toh(lanes[2 * i + 1]);
            output[i] = (int32_t)floor((high * 65536.0 + low) / ranks);
        }
    else
        for (size_t i = 0; i < count; i++)
            output[i] = (int32_t)be32toh(lanes[i]);
}

void codec_encode(const struct codec *codec, uint32_t block, uint32_t peak,
                  lane_t *restrict lanes) {
    const struct aggregation_request *request = &codec->request;
    if (request->type == ELEMENT_INT32) {
        encode_integers(codec, block, lanes);
        return;
    }
    size_t first = first_of(codec, block), count = count_of(codec, block);
    size_t lane_count = codec_lanes(codec, block), padded = lane_count << request->pack;
    /* The scale of a block of denormals is beyond a float, but its square root is not. */
    int exponent = step_exponent(codec, peak), half = exponent / 2;
    float scale[] = {power_of_two(-half), power_of_two(half - exponent)};
    float step[] = {power_of_two(half), power_of_two(exponent - half)};
    float values[MAX_BLOCK];
    int32_t steps[MAX_BLOCK];
    load(codec, first, count, padded, values);
    for (size_t i = 0; i < padded; i++) {
        float scaled = finite_or_zero(values[i]) * scale[0] * scale[1], whole = rintf(scaled);
        steps[i] = (int32_t)whole;
        values[i] = scaled - whole;
    }
    if (request->next_residual) {
        prefetch_after(request->next_residual, first, count, sizeof(float));
        for (size_t i = 0; i < count; i++)
            request->next_residual[first + i] = values[i] * step[0] * step[1];
    }
    /* A negative low half borrows from the high half, and decoding gives that back. */
    if (request->pack)
        for (size_t i = 0; i < lane_count; i++)
            lanes[i] = htobe32(((uint32_t)steps[2 * i] << 16) + (uint32_t)steps[2 * i + 1]);
    else
        for (size_t i = 0; i < lane_count; i++)
            lanes[i] = htobe32((uint32_t)steps[i]);
}

void codec_decode(const struct codec *codec, uint32_t block, uint32_t peak, const lane_t *lanes) {
    const struct aggregation_request *request = &codec->request;
    if (request->type == ELEMENT_INT32) {
        decode_integers(codec, block, lanes);
        return;
    }
    size_t lane_count = codec_lanes(codec, block);
    double step = ldexp(request->mean ? 1.0 / codec->world_size : 1, step_exponent(codec, peak));
    float values[MAX_BLOCK];
    if (request->pack)
        for (size_t i = 0; i < lane_count; i++) {
            uint32_t pair = be32toh(lanes[i]);
            values[2 * i] = (float)(((int32_t)(pair + 0x8000) >> 16) * step);
            values[2 * i + 1] = (float)(((int32_t)(pair << 16) >> 16) * step);
        }
    else
        for (size_t i = 0; i < lane_count; i++)
            values[i] = (float)((int32_t)be32toh(lanes[i]) * step);
    store(codec, first_of(codec, block), count_of(codec, block), values);
}

void codec_skip(const struct codec *codec, uint32_t block) {
    static const float zeros[MAX_BLOCK];
    size_t first = first_of(codec, block), count = count_of(codec, block);
    store(codec, first, count, zeros);
    if (codec->request.next_residual)
        load(codec, first, count, count, codec->request.next_residual + first);
}

void codec_encode_non_finite(const struct codec *codec, uint32_t first, lane_t *lanes) {
    float values[MAX_LANES];
    load(codec, first, MIN(codec->lanes, codec->request.count - first), codec->lanes, values);
    for (size_t i = 0; i < codec->lanes; i++)
        lanes[i] = htobe32((values[i] <= FLT_MAX ? 0 : ONE_PLUS_INFINITY) +
                           (values[i] >= -FLT_MAX ? 0 : ONE_MINUS_INFINITY));
}

void codec_decode_non_finite(const struct codec *codec, uint32_t first, const lane_t *lanes) {
    for (size_t i = 0; i < MIN(codec->lanes, codec->request.count - first); i++) {
        bool plus = be32toh(lanes[i]) / ONE_PLUS_INFINITY;
        bool minus = be32toh(lanes[i]) % ONE_PLUS_INFINITY;
        if (plus || minus)
            store(codec, first + i, 1, &(float){!minus ? INFINITY : !plus ? -INFINITY : NAN});
    }
}
