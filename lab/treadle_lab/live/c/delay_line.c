#define _GNU_SOURCE
#include "delay_line.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <time.h>
#include <unistd.h>

enum { BURST = 64, LONGEST_FRAME = 1 << 16, NS_PER_S = 1000000000 };

struct frame {
    STAILQ_ENTRY(frame) next;
    uint64_t due_ns;
    size_t size;
    uint8_t data[];
};
STAILQ_HEAD(frames, frame);

static uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

/* Returns 0 if the device has gone. */
static int take(int tap_fd, struct frames *frames, uint64_t delay_ns) {
    uint8_t data[LONGEST_FRAME];
    for (int count = 0; count < BURST; count++) {
        ssize_t size = read(tap_fd, data, sizeof data);
        if (size < 0)
            return errno == EAGAIN || errno == EINTR;
        struct frame *frame = malloc(sizeof *frame + (size_t)size);
        if (!frame)
            continue;
        *frame = (struct frame){.due_ns = now_ns() + delay_ns, .size = (size_t)size};
        memcpy(frame->data, data, frame->size);
        STAILQ_INSERT_TAIL(frames, frame, next);
    }
    return 1;
}

static void release(int tap_fd, struct frames *frames, uint64_t until_ns) {
    for (struct frame *first; (first = STAILQ_FIRST(frames)) && first->due_ns <= until_ns;) {
        STAILQ_REMOVE_HEAD(frames, next);
        (void)!write(tap_fd, first->data, first->size);
        free(first);
    }
}

void delay_line_run(int entry_fd, int exit_fd, uint64_t delay_ns) {
    struct frames frames = STAILQ_HEAD_INITIALIZER(frames);
    while (take(entry_fd, &frames, delay_ns)) {
        uint64_t now = now_ns();
        release(exit_fd, &frames, now);
        const struct frame *first = STAILQ_FIRST(&frames);
        uint64_t wait_ns = first ? first->due_ns - now : 0;
        struct timespec wait = {(time_t)(wait_ns / NS_PER_S), (long)(wait_ns % NS_PER_S)};
        ppoll(&(struct pollfd){entry_fd, POLLIN, 0}, 1, first ? &wait : NULL, NULL);
    }
    release(exit_fd, &frames, UINT64_MAX);
}
