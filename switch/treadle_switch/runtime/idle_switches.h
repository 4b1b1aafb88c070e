/* Lets one thread serve all of a process's idle switches.
 *
 * An idle switch still sends and receives its probes. With a thread for each switch, waking those
 * threads would cost twice as much as the frames do. So they sleep here, and one of them works for
 * all. A switch returns to its own thread as soon as it has more to do.
 */
#pragma once

#include <poll.h>
#include <pthread.h>
#include <sys/queue.h>

#include "basics.h"

typedef struct tsw_idler {
    /* Does the switch's work on any thread, and sets `due_ns`. Returns false if it is not idle. */
    bool (*serve)(struct tsw_idler *idler);
    void *context;
    u64 due_ns; /* on CLOCK_MONOTONIC */

    /* An event on one of the first `own` descriptors, or an error on any, ends the wait. */
    const struct pollfd *polled;
    u32 count, own;

    /* The rest is private. */
    enum { IDLER_QUIET, IDLER_READY, IDLER_NEEDED, IDLER_RELEASED } state;
    pthread_cond_t wake;
    LIST_ENTRY(tsw_idler) others;
} tsw_idler;

/* Returns when the switch needs its own thread again. */
void tsw_wait_while_idle(tsw_idler *idler);

u64 tsw_monotonic_ns(void);

/* Does what ppoll does, for at most `wait_ns`. */
void tsw_poll(struct pollfd *polled, u32 count, u64 wait_ns);
