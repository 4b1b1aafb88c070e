/* Runs the switches' turns of one window on several threads: see crew.c. */
#ifndef TREADLE_SIM_CREW_H
#define TREADLE_SIM_CREW_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "heap.h"
#include "sim.h"

#pragma GCC visibility push(hidden)

struct crew;

enum letter_kind {
    LETTER_EVENT,      /* for a node's inbox or for the hosts' calendar */
    LETTER_FAR_EVENT,  /* the same, but not due for many windows */
    LETTER_PACKET_IN,  /* its event is a flight to the switch's CPU */
    LETTER_ROOT,       /* the next three are for judge.c */
    LETTER_MARK,
    LETTER_CLONE_MARK,
};

/* Something that a turn would have done beyond its own switch, and beyond this window. */
struct letter {
    union {
        struct node *node;
        struct port *port;
    };
    union {
        struct event *event;
        uint64_t tag_bits;
    };
    uint64_t time_ns;
    enum letter_kind kind;
};

struct mailbox {
    struct letter *letters;
    uint32_t count, capacity;
};

/* The letters of one writer: some switches' turns, or the hosts. */
struct post_box {
    struct mailbox to_hosts;                     /* and to the judge and the observer */
    struct mailbox to_switches[SIM_MAX_THREADS]; /* by the thread that delivers it */
};

RARE bool mailbox_grow(struct mailbox *mailbox);

/* Whether the next turns have work enough to share, and call no tap or trace. */
bool crew_can_help(const struct sim *sim);
/* Starts a window in which the switches get a head start, if they may. */
void crew_open_window(struct sim *sim);
/* Lets the head start go through `until_ns`, which the hosts have passed. */
void crew_allow(struct crew *crew, uint64_t until_ns);
void crew_run_switches(struct sim *sim);
void crew_stop(struct crew *crew);
void crew_free(struct crew *crew);

#pragma GCC visibility pop

#endif
