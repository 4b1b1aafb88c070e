#define _GNU_SOURCE
#include "packet_thread.h"

#include <errno.h>
#include <linux/rtnetlink.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "idle_switches.h"
#include "interface.h"

enum {
    BURST = 64,             /* frames from one interface in one pass */
    BATCH = 128,            /* frames waiting to be sent */
    BATCH_BYTES = 1 << 18,
    POLL_EVERY_NS = 500000, /* a busy thread still looks at its other descriptors */
    TIMER_SLACK_NS = 20000,
    /* A switch is idle while each interface receives, on average, so few frames in this time. */
    IDLE_FRAMES = 16,
    IDLE_WINDOW_NS = 100000000,
};
enum { STOP, LINKS, INJECT, FIRST_INTERFACE }; /* places in `polled` */

struct tsw_thread {
    tsw_switch *sw;
    tsw_traffic *traffic;
    u16 cpu_port;
    u64 start_ns;
    pthread_t id;
    bool running;
    u64 window_ns;          /* when the present idle window began */
    u32 received_in_window;

    u32 count;
    tsw_interface interfaces[TSW_PORTS], *by_port[TSW_PORTS];
    struct pollfd polled[FIRST_INTERFACE + TSW_PORTS];

    struct {
        u32 count, used;
        tsw_interface *interfaces[BATCH];
        struct iovec frames[BATCH];
        u64 failed; /* until the lock is next held */
        u8 bytes[BATCH_BYTES];
    } batch;
    u8 spill[SPILL_BYTES];
};

u64 tsw_thread_now_ns(const tsw_thread *thread) { return tsw_monotonic_ns() - thread->start_ns; }

/* Sends the batch, in one system call for each interface. A frame that fails is skipped. */
static void flush(tsw_thread *thread) {
    struct mmsghdr messages[BATCH];
    for (u32 first = 0; first < thread->batch.count; first++) {
        tsw_interface *interface = thread->batch.interfaces[first];
        if (!interface) continue;
        u32 count = 0;
        for (u32 i = first; i < thread->batch.count; i++) {
            if (thread->batch.interfaces[i] != interface) continue;
            thread->batch.interfaces[i] = NULL;
            messages[count++].msg_hdr =
                (struct msghdr){.msg_iov = &thread->batch.frames[i], .msg_iovlen = 1};
        }
        for (u32 done = 0; done < count;) {
            int sent = sendmmsg(interface->fd, messages + done, count - done, 0);
            done += MAX(sent, 0);
            /* sendmmsg stops at a frame that fails. Skip that frame: a retry would hide the drops
             * of a link that was made lossy on purpose. */
            thread->batch.failed += done++ < count;
        }
    }
    thread->batch.count = thread->batch.used = 0;
}

static void send_later(void *context, u16 port, const tsw_frame *frame) {
    tsw_thread *thread = context;
    tsw_interface *interface = thread->by_port[port];
    if (port == thread->cpu_port) {
        tsw_notify(thread->sw, TSW_NOTICE_FRAME, port, 0, frame->data, frame->size);
        return;
    }
    if (!interface) {
        tsw_count(thread->sw, TSW_DROP_NO_SUCH_PORT);
        return;
    }
    if (interface->capture_out) capture_write(interface->capture_out, frame);
    if (thread->batch.count == BATCH || thread->batch.used + frame->size > BATCH_BYTES)
        flush(thread);
    u8 *bytes = memcpy(thread->batch.bytes + thread->batch.used, frame->data, frame->size);
    thread->batch.used += frame->size;
    thread->batch.interfaces[thread->batch.count] = interface;
    thread->batch.frames[thread->batch.count++] = (struct iovec){bytes, frame->size};
}

static u32 receive(tsw_thread *thread, tsw_interface *interface) {
    u32 count = 0;
    tsw_frame frame;
    for (; count < BURST && interface_peek(interface, thread->spill, &frame); count++) {
        u64 waited_ns = interface_waited_ns(interface), now_ns = tsw_thread_now_ns(thread);
        /* The program gets the overflow event before it sees the frame after the gap. */
        if (interface->losing)
            tsw_traffic_overflow(thread->traffic, interface->port, interface_take_losses(interface),
                                 now_ns);
        if (!frame.data) {
            tsw_traffic_overflow(thread->traffic, interface->port, 1, now_ns);
        } else {
            if (interface->capture_in) capture_write(interface->capture_in, &frame);
            tsw_traffic_receive_late(thread->traffic, interface->port, frame.data, frame.size,
                                     now_ns - MIN(waited_ns, now_ns), now_ns);
        }
        interface_release(interface);
    }
    return count;
}

static void receive_injected(tsw_thread *thread) {
    for (int i = 0; i < BURST; i++) {
        ssize_t size = recv(thread->polled[INJECT].fd, thread->spill, SPILL_BYTES, MSG_DONTWAIT);
        if (size < 0) return;
        if (size > 0) /* an empty datagram only wakes the thread */
            tsw_traffic_receive(thread->traffic, thread->cpu_port, thread->spill, size,
                                tsw_thread_now_ns(thread));
    }
}

/* Netlink only says that something changed, so a lost message cannot leave a stale state. */
static void check_links(tsw_thread *thread) {
    int links = thread->polled[LINKS].fd;
    while (recv(links, thread->spill, SPILL_BYTES, 0) >= 0 || errno == ENOBUFS) {}
    for (tsw_interface *i = thread->interfaces; i < thread->interfaces + thread->count; i++)
        tsw_traffic_set_link(thread->traffic, i->port, interface_is_up(i),
                             tsw_thread_now_ns(thread));
}

/* Serves every interface and timer once, and unlocks the switch. Returns the time at which more
 * work is due, or 0 if some may be waiting already. */
static u64 serve_and_unlock(tsw_thread *thread, bool polled) {
    tsw_switch *sw = thread->sw;
    if (polled) {
        bool changed = thread->polled[LINKS].revents;
        for (u32 i = 0; i < thread->count; i++)
            changed |= thread->polled[FIRST_INTERFACE + i].revents & POLLERR;
        if (changed) check_links(thread);
        if (thread->polled[INJECT].revents) receive_injected(thread);
    }
    u32 received = 0;
    for (u32 i = 0; i < thread->count; i++) received += receive(thread, &thread->interfaces[i]);
    u64 due_ns = tsw_traffic_advance(thread->traffic, tsw_thread_now_ns(thread));
    sw->reasons[TSW_DROP_SEND_FAILED] += thread->batch.failed;
    thread->batch.failed = 0;
    tsw_unlock(sw);
    flush(thread);
    thread->received_in_window += received;
    return received || thread->batch.failed ? 0 : due_ns;
}

static bool has_had_little(const tsw_thread *thread) {
    return thread->received_in_window <= IDLE_FRAMES * thread->count;
}

/* Starts the next window if it is time, and then tells whether the last one was idle. */
static bool ends_idle_window(tsw_thread *thread, u64 now_ns) {
    if (now_ns - thread->window_ns < IDLE_WINDOW_NS) return false;
    bool was_idle = has_had_little(thread);
    thread->window_ns = now_ns;
    thread->received_in_window = 0;
    return was_idle;
}

/* It never waits for the lock, since that would hold up every other idle switch. */
static bool serve_idle(tsw_idler *idler) {
    tsw_thread *thread = idler->context;
    ends_idle_window(thread, tsw_thread_now_ns(thread));
    if (!has_had_little(thread) || thread->sw->waiting || pthread_mutex_trylock(&thread->sw->lock))
        return false;
    u64 due_ns = serve_and_unlock(thread, false);
    idler->due_ns = thread->start_ns + MIN(due_ns, UINT64_MAX - thread->start_ns);
    return true;
}

static void wait_while_idle(tsw_thread *thread) {
    tsw_wait_while_idle(&(tsw_idler){.serve = serve_idle,
                                     .context = thread,
                                     .polled = thread->polled,
                                     .count = FIRST_INTERFACE + thread->count,
                                     .own = FIRST_INTERFACE});
}

static void *run(void *context) {
    tsw_thread *thread = context;
    prctl(PR_SET_NAME, "treadle-switch");
    prctl(PR_SET_TIMERSLACK, TIMER_SLACK_NS);
    for (u64 due_ns = 0, polled_ns = 0;;) {
        u64 now_ns = tsw_thread_now_ns(thread), wait_ns = due_ns - MIN(due_ns, now_ns);
        bool poll = wait_ns || now_ns - polled_ns > POLL_EVERY_NS;
        if (wait_ns && ends_idle_window(thread, now_ns)) {
            wait_while_idle(thread);
            wait_ns = 0;
        }
        if (poll) {
            tsw_poll(thread->polled, FIRST_INTERFACE + thread->count, wait_ns);
            if (thread->polled[STOP].revents) return NULL;
            polled_ns = now_ns;
        }
        /* A mutex is unfair, and table writes must not starve. */
        while (thread->sw->waiting) sched_yield();
        tsw_lock(thread->sw);
        due_ns = serve_and_unlock(thread, poll);
    }
}

static int resume(tsw_thread *thread) {
    sigset_t all, before; /* signals are for Python's threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&thread->id, NULL, run, thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    thread->running = !error;
    return error;
}

int tsw_thread_start(tsw_thread *thread) {
    for (u16 port = 0; port < TSW_PORTS; port++) {
        tsw_interface *interface = thread->by_port[port];
        bool up = interface ? interface_is_up(interface) : port == thread->cpu_port;
        tsw_set_port_state(thread->sw, port, up);
    }
    return resume(thread);
}

void tsw_thread_stop(tsw_thread *thread) {
    if (!thread->running) return;
    eventfd_write(thread->polled[STOP].fd, 1);
    pthread_join(thread->id, NULL);
    eventfd_read(thread->polled[STOP].fd, &(eventfd_t){0});
    thread->running = false;
}

static void place(tsw_thread *thread, u32 index, tsw_interface interface) {
    thread->interfaces[index] = interface;
    thread->by_port[interface.port] = &thread->interfaces[index];
    thread->polled[FIRST_INTERFACE + index] = (struct pollfd){interface.fd, POLLIN, 0};
}

static void set_link(tsw_thread *thread, u16 port, bool up) {
    tsw_lock(thread->sw);
    tsw_traffic_set_link(thread->traffic, port, up, tsw_thread_now_ns(thread));
    tsw_unlock(thread->sw);
    flush(thread);
}

/* Opening and closing wait for the kernel, so the thread keeps running meanwhile. */
int tsw_thread_plug(tsw_thread *thread, u16 port, const char *name) {
    tsw_interface interface;
    if (thread->by_port[port]) return EEXIST;
    int error = interface_open(&interface, name, port);
    if (error) {
        interface_close(&interface);
        return error;
    }
    tsw_thread_stop(thread);
    place(thread, thread->count++, interface);
    set_link(thread, port, interface_is_up(thread->by_port[port]));
    return resume(thread);
}

int tsw_thread_unplug(tsw_thread *thread, u16 port) {
    if (!thread->by_port[port]) return ENODEV;
    tsw_thread_stop(thread);
    set_link(thread, port, false);
    tsw_interface interface = *thread->by_port[port];
    place(thread, thread->by_port[port] - thread->interfaces, thread->interfaces[--thread->count]);
    thread->by_port[port] = NULL;
    int error = resume(thread);
    interface_close(&interface);
    return error;
}

void tsw_thread_repeat_down_links(tsw_thread *thread) {
    tsw_thread_stop(thread);
    for (tsw_interface *i = thread->interfaces; i < thread->interfaces + thread->count; i++) {
        if (interface_is_up(i)) continue;
        tsw_set_port_state(thread->sw, i->port, true);
        set_link(thread, i->port, false);
    }
    resume(thread);
}

int tsw_thread_attach(tsw_thread *thread, u32 index, u16 port, const char *name,
                      const char *capture_in, const char *capture_out) {
    tsw_interface *interface = thread->by_port[port] = &thread->interfaces[index];
    int error = interface_open(interface, name, port);
    if (error) return error;
    thread->polled[FIRST_INTERFACE + index] = (struct pollfd){interface->fd, POLLIN, 0};
    if (capture_in && !(interface->capture_in = capture_open(capture_in))) return errno;
    if (capture_out && !(interface->capture_out = capture_open(capture_out))) return errno;
    return 0;
}

void tsw_thread_detach(tsw_thread *thread, u32 index) {
    interface_close(&thread->interfaces[index]);
}

tsw_thread *tsw_thread_create(tsw_switch *sw, tsw_traffic *traffic, u32 interfaces, u16 cpu_port,
                              int notice_fd, int inject_fd) {
    tsw_thread *thread = tsw_allocate(sizeof *thread);
    if (!thread) return NULL;
    thread->sw = sw;
    thread->traffic = traffic;
    thread->cpu_port = cpu_port;
    thread->start_ns = tsw_monotonic_ns();
    thread->count = interfaces;
    for (u32 i = 0; i < interfaces; i++) thread->interfaces[i].fd = -1;

    int stop = eventfd(0, EFD_CLOEXEC);
    int links = socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE);
    thread->polled[STOP] = (struct pollfd){stop, POLLIN, 0};
    thread->polled[LINKS] = (struct pollfd){links, POLLIN, 0};
    thread->polled[INJECT] = (struct pollfd){inject_fd, POLLIN, 0};
    struct sockaddr_nl address = {.nl_family = AF_NETLINK, .nl_groups = RTMGRP_LINK};
    if (stop < 0 || links < 0 || bind(links, (struct sockaddr *)&address, sizeof address)) {
        int error = errno;
        tsw_thread_destroy(thread);
        errno = error;
        return NULL;
    }
    sw->notices.wake_fd = notice_fd;
    tsw_traffic_go_live(traffic, send_later, thread, thread->start_ns);
    return thread;
}

void tsw_thread_destroy(tsw_thread *thread) {
    tsw_thread_stop(thread);
    for (u32 i = 0; i < thread->count; i++) tsw_thread_detach(thread, i);
    close(thread->polled[STOP].fd);
    close(thread->polled[LINKS].fd);
    thread->sw->notices.wake_fd = -1;
    tsw_release(thread, sizeof *thread);
}
