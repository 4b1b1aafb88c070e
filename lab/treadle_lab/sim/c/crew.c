/*
 * Several threads share the switches' turns, and the results are those of one thread, bit for bit.
 *
 * Within a window no switch affects another, so their turns can run at once. But a turn also adds
 * events for later windows, tells the judge of marks, and sends packets to the controller, and the
 * order of those matters. So it writes them as letters. When all turns have ended, the letters are
 * delivered in the order of the switches, which is the order in which one thread would have acted.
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

struct member {
    struct crew *crew;
    struct sim *own;
    pthread_t thread;
    int index;
};

struct crew {
    struct sim *sim;
    atomic_int size;
    bool is_leaving;
    struct member members[SIM_MAX_THREADS]; /* the first is the caller's thread */
    struct group groups[GROUPS];
    struct depot depot;

    _Alignas(CACHE_LINE) atomic_uint arrived, meetings;
    pthread_mutex_t lock;
    pthread_cond_t met;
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

/* A barrier. Waking a thread takes as long as hundreds of events, so it sleeps only late. */
static void meet(struct crew *crew) {
    unsigned meeting = crew->meetings;
    if (++crew->arrived == (unsigned)crew->size) {
        crew->arrived = 0;
        pthread_mutex_lock(&crew->lock);
        crew->meetings++;
        pthread_mutex_unlock(&crew->lock);
        pthread_cond_broadcast(&crew->met);
        return;
    }
    for (int yields = 0; yields < YIELDS_BEFORE_SLEEP; yields++) {
        if (crew->meetings != meeting)
            return;
        sched_yield();
    }
    pthread_mutex_lock(&crew->lock);
    while (crew->meetings == meeting)
        pthread_cond_wait(&crew->met, &crew->lock);
    pthread_mutex_unlock(&crew->lock);
}

static void run_group(struct member *member, struct group *group) {
    struct sim *sim = member->crew->sim, *own = member->own;
    if (group->is_taken || atomic_exchange(&group->is_taken, true))
        return;
    own->group = group;
    group->to_hosts.count = 0;
    for (int thread = 0; thread < member->crew->size; thread++)
        group->to_switches[thread].count = 0;
    for (int i = group->first; i < group->end; i++) {
        struct node *node = sim->switches.items[i];
        node->sim = own;
        take_turn(own, node);
        node->sim = sim;
    }
}

/* A thread keeps to the same switches, which its cache holds, and then helps with the others. */
static void run_groups(struct member *member) {
    struct crew *crew = member->crew;
    member->own->is_large = crew->sim->is_large;
    member->own->window_ns = crew->sim->window_ns;
    member->own->window_end_ns = crew->sim->window_end_ns;
    for (int i = member->index; i < GROUPS; i += crew->size)
        run_group(member, &crew->groups[i]);
    for (int i = GROUPS - 1; i >= 0; i--)
        run_group(member, &crew->groups[i]);
}

static void deliver_to_switches(struct member *member) {
    for (int group = 0; group < GROUPS; group++) {
        const struct mailbox *mailbox = &member->crew->groups[group].to_switches[member->index];
        for (uint32_t i = 0; i < mailbox->count; i++) {
            const struct letter *letter = &mailbox->letters[i];
            bool is_far = letter->kind == LETTER_FAR_EVENT;
            if (!inbox_add(&letter->node->inbox, letter->event, letter->time_ns, is_far))
                run_out_of_memory(member->own);
        }
    }
}

static void deliver_to_hosts(struct sim *sim, const struct mailbox *mailbox) {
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
}

static void *serve(void *argument) {
    struct member *member = argument;
    struct crew *crew = member->crew;
    for (meet(crew); !crew->is_leaving; meet(crew)) {
        run_groups(member);
        meet(crew);
        deliver_to_switches(member);
        meet(crew);
    }
    return NULL;
}

bool crew_can_help(const struct sim *sim) {
    return sim->crew && sim->switch_events >= FEWEST_EVENTS && !sim->tapped_switch_ports &&
           !sim->traced_flow && !sim->records_paths;
}

void crew_run_switches(struct sim *sim) {
    struct crew *crew = sim->crew;
    sim->shared_windows++;
    for (int i = 0; i < GROUPS; i++)
        crew->groups[i].is_taken = false;
    meet(crew);
    run_groups(crew->members);
    meet(crew);
    for (int i = 0; i < GROUPS; i++)
        deliver_to_hosts(sim, &crew->groups[i].to_hosts);
    deliver_to_switches(crew->members);
    meet(crew);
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
    crew->size = -1; /* no meeting ends before all are here */
    pthread_mutex_init(&crew->lock, NULL);
    pthread_mutex_init(&crew->depot.lock, NULL);
    pthread_cond_init(&crew->met, NULL);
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

void crew_free(struct crew *crew) {
    crew->is_leaving = true;
    meet(crew);
    for (int i = 0; i < crew->size; i++) {
        if (i)
            pthread_join(crew->members[i].thread, NULL);
        free_memory(crew->members[i].own);
    }
    for (struct group *group = crew->groups; group < crew->groups + GROUPS; group++) {
        free(group->to_hosts.letters);
        for (int i = 0; i < crew->size; i++)
            free(group->to_switches[i].letters);
    }
}
