/* The packet thread: it joins a traffic manager to network interfaces and to the real clock. */
#pragma once

#include "traffic.h"

typedef struct tsw_live tsw_live;

/* Frames for `cpu_port` become notices, and every notice signals `notice_fd`, an eventfd.
 * Each datagram on `inject_fd` is a frame from the CPU port. Returns NULL and sets errno. */
tsw_live *tsw_live_create(tsw_switch *sw, tsw_traffic *traffic, uint32_t interfaces,
                          uint16_t cpu_port, int notice_fd, int inject_fd);

/* Opening and closing each wait for the kernel, so threads may do several interfaces at once.
 * The capture paths may be NULL. Returns 0 or an errno. */
int tsw_live_attach(tsw_live *live, uint32_t interface, uint16_t port, const char *name,
                    const char *capture_in, const char *capture_out);
void tsw_live_detach(tsw_live *live, uint32_t interface);

int tsw_live_start(tsw_live *live);
void tsw_live_stop(tsw_live *live);
void tsw_live_destroy(tsw_live *live);

/* The switch's clock, which starts with it. */
uint64_t tsw_live_now_ns(const tsw_live *live);
