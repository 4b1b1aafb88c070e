/* The time that frames take on a NIC's link. */
#ifndef TREADLE_NIC_LINE_H
#define TREADLE_NIC_LINE_H

#include <math.h>
#include <stdbool.h>
#include <stdint.h>

enum { LINE_OVERHEAD_BYTES = 24 }; /* FCS, preamble and gap */

static inline double line_time_ns(uint32_t frame_bytes, double rate_bps) {
    return (frame_bytes + LINE_OVERHEAD_BYTES) * 8e9 / rate_bps;
}

/* Holds a live NIC's data to its rate. In virtual time the link does that, and this stays free. */
struct line {
    bool is_busy;       /* data waits for `free_ns` */
    double free_ns;     /* the end of the last frame at the line's rate */
    double catch_up_ns; /* how late a packet may go without lowering its flow's rate */
};

static inline struct line line_new(uint32_t frame_bytes, double rate_bps, bool live) {
    const double wake_up_ns = 2e6; /* an operating system wakes a thread about this late */
    return (struct line){.catch_up_ns = line_time_ns(frame_bytes, rate_bps) + live * wake_up_ns};
}

static inline bool line_is_free(struct line *line, uint64_t now_ns) {
    line->is_busy = line->free_ns > now_ns;
    return !line->is_busy;
}

static inline void line_occupy(struct line *line, uint32_t frame_bytes, double rate_bps,
                               uint64_t now_ns) {
    line->free_ns =
        fmax(line->free_ns, now_ns - line->catch_up_ns) + line_time_ns(frame_bytes, rate_bps);
}

static inline void line_on_timer(struct line *line, uint64_t now_ns) {
    line->is_busy &= line->free_ns > now_ns;
}

/* Returns the earlier of `deadline_ns` and the time at which waiting data may go. */
static inline uint64_t line_deadline_ns(const struct line *line, uint64_t deadline_ns) {
    return line->is_busy && line->free_ns < deadline_ns ? (uint64_t)ceil(line->free_ns)
                                                        : deadline_ns;
}

#endif
