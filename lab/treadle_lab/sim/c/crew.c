/*
 * Several threads share the switches' turns, and the results are those of one thread, bit for bit.
 *
 * Within a window no switch affects another, so their turns can run at once. But a turn also adds
 * events for later windows, tells the judge of marks, and sends packets to the controller, and the
 * order of those matters. So it writes them as letters. When all turns have ended, the letters are
 * delivered in the order of the switches, which is the order in which one thread would have acted.
 *
 * While the caller's thread runs the hosts, the others give some switches a head start: the first
 * part of their turn, up to a time that the hosts have passed. They never go further, since Python
 * may end the window at the hosts' time. The hosts' events for switches are then letters too.
 *
 * Each thread has a struct sim of its own, for its clock, its calendar and its free blocks. The
 * network itself, and the hosts' part of the window, stay with the caller's.
 */
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>

#include "model.h"

enum {
    GROUPS = 64,
    FEWEST_EVENTS = 400, /* in a window, to be worth the wait for other threads */
    YIELDS_BEFORE_SLEEP = 20000,
};

/* Consecutive switches, whose turns one thread takes in order. */
struct group {
    _Alignas(CACHE_LINE) atomic_bool is_taken;
    int first, end;
    struct post_box box;
};

/* What the other threads are to do. Any other order is the time to which a head start may go. */
#define ORDER_WAIT 0
#define ORDER_SHARE (NEVER - 1)
#define ORDER_LEAVE NEVER

struct member {
    struct crew *crew;
    struct sim *own;
    pthread_t thread;
    int index;
};

struct crew {
    struct sim *sim;
    atomic_int size;
    struct member members[SIM_MAX_THREADS]; /* the first is the caller's thread */
    struct group groups[GROUPS];
    struct post_box from_hosts;
    struct depot depot;
    uint64_t window_end_ns; /* as it was when the window opened */

    _Alignas(CACHE_LINE) atomic_uint_fast64_t order;
    _Alignas(CACHE_LINE) atomic_uint_fast64_t meetings;
    atomic_uint arrived;
    pthread_mutex_t lock;
    pthread_cond_t changed;
};

bool mailbox_grow(struct mailbox *mailbox) {
    uint32_t capacity = 2 * mailbox->capacity + 64;
    struct letter *larger = realloc(mailbox->letters, capacity * sizeof *larger);
    if (!larger)
        return false;
    mailbox->letters = larger;
    mailbox->capacity = capacity;
    return true;
}

static void announce(struct crew *crew, atomic_uint_fast64_t *word, uint64_t value) {
    pthread_mutex_lock(&crew->lock);
    *word = value;
    pthread_mutex_unlock(&crew->lock);
    pthread_cond_broadcast(&crew->changed);
}

/* Waking a thread takes as long as hundreds of events, so it sleeps only late. */
static uint64_t await_change(struct crew *crew, atomic_uint_fast64_t *word, uint64_t seen) {
    for (int yields = 0; yields < YIELDS_BEFORE_SLEEP && *word == seen; yields++)
        sched_yield();
    if (*word == seen) {
        pthread_mutex_lock(&crew->lock);
        while (*word == seen)
            pthread_cond_wait(&crew->changed, &crew->lock);
        pthread_mutex_unlock(&crew->lock);
    }
    return *word;
}

/* A barrier. */
static void meet(struct crew *crew) {
    uint64_t meeting = crew->meetings;
    if (++crew->arrived == (unsigned)crew->size) {
        crew->arrived = 0;
        announce(crew, &crew->meetings, meeting + 1);
    } else {
        await_change(crew, &crew->meetings, meeting);
    }
}

/* Runs a switch through the thread's own `window_end_ns`. */
static void run_switch(struct member *member, struct group *group, int index) {
    struct sim *sim = member->crew->sim, *own = member->own;
    struct node *node = sim->switches.items[index];
    if (!readmit_postponed(node, own->postpones_until_ns ? own->window_end_ns : NEVER))
        run_out_of_memory(own);
    own->box = &group->box;
    node->sim = own;
    take_turn(own, node);
    node->sim = sim;
}

/* Only a group's first switch can have one, or the group's letters would be out of order. */
static void give_head_start(struct member *member, uint64_t until_ns) {
    struct crew *crew = member->crew;
    member->own->window_end_ns = until_ns;
    member->own->postpones_until_ns = crew->window_end_ns;
    for (int i = member->index; i < GROUPS && crew->order < ORDER_SHARE; i += crew->size)
        if (crew->groups[i].first < crew->groups[i].end)
            run_switch(member, &crew->groups[i], crew->groups[i].first);
    member->own->postpones_until_ns = 0;
}

static void run_group(struct member *member, struct group *group) {
    if (group->is_taken || atomic_exchange(&group->is_taken, true))
        return;
    for (int i = group->first; i < group->end; i++)
        run_switch(member, group, i);
}

/* A thread keeps to the same switches, which its cache holds, and then helps with the others. */
static void run_groups(struct member *member) {
    struct crew *crew = member->crew;
    member->own->window_end_ns = crew->sim->window_end_ns;
    for (int i = member->index; i < GROUPS; i += crew->size)
        run_group(member, &crew->groups[i]);
    for (int i = GROUPS - 1; i >= 0; i--)
        run_group(member, &crew->groups[i]);
}

static void deliver_to_switches(struct member *member, struct post_box *box) {
    struct mailbox *mailbox = &box->to_switches[member->index];
    for (uint32_t i = 0; i < mailbox->count; i++) {
        const struct letter *letter = &mailbox->letters[i];
        bool is_far = letter->kind == LETTER_FAR_EVENT;
        if (!inbox_add(&letter->node->inbox, letter->event, letter->time_ns, is_far))
            run_out_of_memory(member->own);
    }
    mailbox->count = 0;
}

static void deliver_to_hosts(struct sim *sim, struct mailbox *mailbox) {
    enum { AHEAD = 8 };
    for (uint32_t i = 0; i < mailbox->count; i++) {
        const struct letter *letter = &mailbox->letters[i];
        if (i + AHEAD < mailbox->count)
            __builtin_prefetch(letter[AHEAD].event, 1);
        if (letter->kind == LETTER_PACKET_IN)
            deliver_packet_in(sim, letter->node, (struct flight *)letter->event);
        else if (letter->kind >= LETTER_ROOT)
            judge_letter(sim, letter);
        else if (!calendar_add(&sim->hosts, letter->event, letter->time_ns))
            run_out_of_memory(sim);
    }
    mailbox->count = 0;
}

/* Every thread's part in ending a window. */
static void share_turns(struct member *member) {
    struct crew *crew = member->crew;
    meet(crew); /* the head start has ended */
    if (member->index == 0)
        crew->order = ORDER_WAIT;
    deliver_to_switches(member, &crew->from_hosts);
    meet(crew);
    run_groups(member);
    meet(crew);
    for (int i = 0; member->index == 0 && i < GROUPS; i++)
        deliver_to_hosts(crew->sim, &crew->groups[i].box.to_hosts);
    for (int i = 0; i < GROUPS; i++)
        deliver_to_switches(member, &crew->groups[i].box);
    meet(crew);
}

static void *serve(void *argument) {
    struct member *member = argument;
    struct crew *crew = member->crew;
    for (uint64_t order = ORDER_WAIT;;) {
        if ((order = await_change(crew, &crew->order, order)) == ORDER_LEAVE)
            return NULL;
        if (order == ORDER_SHARE) {
            share_turns(member);
            order = ORDER_WAIT;
        } else {
            give_head_start(member, order);
        }
    }
}

bool crew_can_help(const struct sim *sim) {
    return sim->crew && sim->switch_events >= FEWEST_EVENTS && !sim->tapped_switch_ports &&
           !sim->traced_flow && !sim->records_paths;
}

void crew_open_window(struct sim *sim) {
    /* A host's tap could read a switch's counters, and nothing can catch up within a run. */
    sim->gives_head_start = !sim->switches_are_shown && !sim->tapped_ports;
    sim->head_starts += sim->gives_head_start;
    sim->box = sim->gives_head_start ? &sim->crew->from_hosts : NULL;
    sim->crew->window_end_ns = sim->window_end_ns;
}

void crew_allow(struct crew *crew, uint64_t until_ns) { announce(crew, &crew->order, until_ns); }

void crew_run_switches(struct sim *sim) {
    struct crew *crew = sim->crew;
    sim->shared_windows++;
    sim->box = NULL;
    sim->gives_head_start = false;
    for (int i = 0; i < GROUPS; i++)
        crew->groups[i].is_taken = false;
    announce(crew, &crew->order, ORDER_SHARE);
    share_turns(crew->members);
    for (int i = 0; i < crew->size; i++) {
        struct sim *own = crew->members[i].own;
        sim->events += own->events;
        sim->traversals += own->traversals;
        own->events = own->traversals = 0;
        if (own->out_of_memory)
            run_out_of_memory(sim);
    }
}

static bool start(struct member *member) {
    sigset_t all, before; /* signals are for Python's threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&member->thread, NULL, serve, member);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return !error;
}

static bool add_member(struct crew *crew, int index) {
    struct member *member = &crew->members[index];
    *member = (struct member){.crew = crew, .own = sim_new(&crew->sim->config), .index = index};
    if (!member->own)
        return false;
    member->own->depot = &crew->depot;
    member->own->window_ns = crew->sim->window_ns;
    member->own->is_large = crew->sim->is_large;
    if (index == 0 || start(member))
        return true;
    free_memory(member->own);
    return false;
}

int sim_use_threads(struct sim *sim, int threads) {
    struct crew *crew = sim->crew ? NULL : allocate(sim, sizeof *crew);
    if (!crew)
        return 0;
    crew->sim = sim;
    pthread_mutex_init(&crew->lock, NULL);
    pthread_mutex_init(&crew->depot.lock, NULL);
    pthread_cond_init(&crew->changed, NULL);
    int size = 0;
    while (size < MIN(threads, SIM_MAX_THREADS) && add_member(crew, size))
        size++;
    if (!size)
        return 0;
    crew->size = size;
    for (int i = 0; i < GROUPS; i++) {
        struct group *group = &crew->groups[i];
        group->first = i * sim->switches.count / GROUPS;
        group->end = (i + 1) * sim->switches.count / GROUPS;
        for (int index = group->first; index < group->end; index++)
            ((struct node *)sim->switches.items[index])->home_thread = i % size;
    }
    sim->crew = crew;
    sim->depot = &crew->depot;
    return size;
}

void crew_stop(struct crew *crew) {
    announce(crew, &crew->order, ORDER_LEAVE);
    for (int i = 1; i < crew->size; i++)
        pthread_join(crew->members[i].thread, NULL);
}

static void free_letters(struct post_box *box) {
    free(box->to_hosts.letters);
    for (int i = 0; i < SIM_MAX_THREADS; i++)
        free(box->to_switches[i].letters);
}

void crew_free(struct crew *crew) {
    for (int i = 0; i < crew->size; i++)
        free_memory(crew->members[i].own);
    for (int i = 0; i < GROUPS; i++)
        free_letters(&crew->groups[i].box);
    free_letters(&crew->from_hosts);
}
