#define _GNU_SOURCE
#include "idle_switches.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <time.h>

enum { EVENTS = 256, NS_PER_S = 1000000000 };
enum { IS_OWN = 1 }; /* in the lowest bit of an event's idler */

static struct shared {
    pthread_mutex_t lock;
    bool is_open, has_server;
    int epoll, newcomer;
    LIST_HEAD(, tsw_idler) idlers;
} shared = {.lock = PTHREAD_MUTEX_INITIALIZER};

u64 tsw_monotonic_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * (u64)NS_PER_S + now.tv_nsec;
}

void tsw_poll(struct pollfd *polled, u32 count, u64 wait_ns) {
    ppoll(polled, count, &(struct timespec){wait_ns / NS_PER_S, wait_ns % NS_PER_S}, NULL);
}

static void forget_parents_threads(void) {
    shared = (struct shared){.lock = PTHREAD_MUTEX_INITIALIZER};
}

/* If this fails, so does every `admit`, and each switch keeps to its own thread. */
static void open_shared(void) {
    pthread_atfork(NULL, NULL, forget_parents_threads);
    shared.is_open = true;
    shared.newcomer = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    shared.epoll = shared.newcomer < 0 ? -1 : epoll_create1(EPOLL_CLOEXEC);
    struct epoll_event event = {.events = EPOLLIN | EPOLLET};
    epoll_ctl(shared.epoll, EPOLL_CTL_ADD, shared.newcomer, &event);
}

static void release(tsw_idler *idler) {
    for (u32 i = 0; i < idler->count; i++)
        epoll_ctl(shared.epoll, EPOLL_CTL_DEL, idler->polled[i].fd, NULL);
    LIST_REMOVE(idler, others);
    idler->state = IDLER_RELEASED;
    pthread_cond_signal(&idler->wake);
}

/* Even after a failure it is the server that releases the idler, since it may have its events. */
static void admit(tsw_idler *idler) {
    idler->state = IDLER_QUIET;
    LIST_INSERT_HEAD(&shared.idlers, idler, others);
    for (u32 i = 0; i < idler->count; i++) {
        struct epoll_event event = {EPOLLIN, {.u64 = (uintptr_t)idler | (i < idler->own)}};
        if (epoll_ctl(shared.epoll, EPOLL_CTL_ADD, idler->polled[i].fd, &event)) {
            idler->state = IDLER_NEEDED;
            idler->due_ns = 0;
        }
    }
    eventfd_write(shared.newcomer, 1);
}

static void wait_for_work(void) {
    u64 due_ns = UINT64_MAX, now_ns = tsw_monotonic_ns();
    tsw_idler *idler;
    LIST_FOREACH(idler, &shared.idlers, others) due_ns = MIN(due_ns, idler->due_ns);

    struct epoll_event events[EVENTS];
    pthread_mutex_unlock(&shared.lock);
    if (due_ns > now_ns) tsw_poll(&(struct pollfd){shared.epoll, POLLIN, 0}, 1, due_ns - now_ns);
    int count = epoll_wait(shared.epoll, events, EVENTS, 0);
    pthread_mutex_lock(&shared.lock);

    for (struct epoll_event *event = events; event < events + MAX(count, 0); event++) {
        if (!(idler = (tsw_idler *)(uintptr_t)(event->data.u64 & ~(u64)IS_OWN))) continue;
        bool is_needed = event->data.u64 & IS_OWN || event->events & EPOLLERR;
        idler->state = MAX(idler->state, is_needed ? IDLER_NEEDED : IDLER_READY);
    }
}

static void serve_all(void) {
    u64 now_ns = tsw_monotonic_ns();
    for (tsw_idler *idler = LIST_FIRST(&shared.idlers), *next; idler; idler = next) {
        next = LIST_NEXT(idler, others);
        if (idler->state == IDLER_QUIET && idler->due_ns > now_ns) continue;
        if (idler->state != IDLER_NEEDED && idler->serve(idler))
            idler->state = IDLER_QUIET;
        else
            release(idler);
    }
}

void tsw_wait_while_idle(tsw_idler *idler) {
    pthread_cond_init(&idler->wake, NULL);
    pthread_mutex_lock(&shared.lock);
    if (!shared.is_open) open_shared();
    admit(idler);
    while (idler->state != IDLER_RELEASED && shared.has_server)
        pthread_cond_wait(&idler->wake, &shared.lock);
    if (idler->state != IDLER_RELEASED) {
        shared.has_server = true;
        while (idler->state != IDLER_RELEASED) {
            wait_for_work();
            serve_all();
        }
        shared.has_server = false;
        if (!LIST_EMPTY(&shared.idlers)) pthread_cond_signal(&LIST_FIRST(&shared.idlers)->wake);
    }
    pthread_mutex_unlock(&shared.lock);
    pthread_cond_destroy(&idler->wake);
}
