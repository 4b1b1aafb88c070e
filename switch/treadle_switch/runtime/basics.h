/* The types and macros that all of the runtime uses. */
#pragma once

#include <string.h>

#include "state.h"

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef int64_t i64;

/* For helpers whose sizes and offsets are constants at every call, and fold away. */
#define INLINE static inline __attribute__((always_inline))
/* GCC otherwise takes code behind many conditions for cold, and does not vectorise its loops. */
#define HOT __attribute__((hot))
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define CACHE_LINE 64
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

typedef struct tsw_context tsw_context;

/* A P4 architecture: the path of a packet between and around a program's blocks. */
typedef struct {
    /* These do the work of tsw_ingress_late and tsw_egress, once `now_ns` is set. */
    void (*ingress)(tsw_switch *sw, u16 port, const tsw_frame *frame, u64 arrived_ns);
    u32 (*egress)(tsw_switch *sw, tsw_packet *packet, u32 depth);
    bool (*deflect)(tsw_switch *sw, tsw_packet *packet); /* NULL if it has no such thing */
    /* Deparses a queued packet into the switch's output buffer, for an event. v1model only. */
    tsw_frame (*quote)(tsw_switch *sw, const tsw_packet *packet);
    u32 pipes;         /* each has a copy of every table and array */
    size_t chip_bytes; /* the settings of its fixed parts, which tsw_chip gives to Python */
    /* For a packet generator, and otherwise NULL. `generate` moves `generator_due_ns` on. */
    void (*generate)(tsw_switch *sw);
    void (*port_went_down)(tsw_switch *sw, u16 port);
} tsw_architecture;
