/* The sending end of a queue pair. sender.c sends, and feedback.c takes replies and their lack. */
#ifndef TREADLE_SPRAY_SENDER_H
#define TREADLE_SPRAY_SENDER_H

#include "entropy.h"
#include "outbox.h"
#include "parts.h"
#include "scoreboard.h"

struct sender {
    UT_hash_handle hh;
    uint64_t key;
    struct outbox outbox;
    struct scoreboard board;
    struct window window;
    uint16_t serial;
    uint8_t first_entropy;
    bool is_ready;
    TAILQ_ENTRY(sender) turn;

    uint64_t asked_credit, granted_credit; /* as it last told the receiver, and heard from it */

    struct alarm alarm; /* for the soonest of a presumed loss, a probe, a pause's end, a timeout */
    uint64_t smoothed_rtt_ns, timeout_ns;
    uint64_t active_ns;   /* when it last sent anything, or made progress */
    uint64_t progress_ns; /* when it last made progress, timed out, or began to wait */
    uint64_t probe_sent_ns;
    uint16_t probe_serial;
    uint8_t probes, requests; /* each doubles the wait for the next */
    bool is_losing; /* packets have vanished, and none has arrived since */
    uint32_t timeouts_in_a_row;

    struct entropy entropy;
    struct nic_counters counters;
};

/* Calls one of the window's optional hooks. */
#define TELL_WINDOW(nic, hook, sender, ...) \
    ((nic)->algorithm->hook ? (nic)->algorithm->hook(window_of(sender), __VA_ARGS__) : (void)0)

static inline struct window *window_of(struct sender *sender) {
    sender->window.flying_bytes = sender->board.flying_bytes;
    return &sender->window;
}

/* sender.c */
struct sender *sender_find(const struct spray *, uint32_t peer_ip, uint32_t queue_pair);
/* Sends a PROBE or a REQUEST. */
void sender_ask(struct spray *, struct sender *, enum kind, uint64_t now_ns);
/* To follow any change: gives the sender a turn if it may send, and sets its alarm. */
void sender_schedule(struct spray *, struct sender *, uint64_t now_ns);
/* Completes the messages that have been acknowledged. Returns false if that closed the sender. */
bool sender_complete(struct spray *, struct sender *, uint64_t now_ns);
void sender_fail(struct spray *, struct sender *, uint64_t now_ns);

/* feedback.c */
void sender_set_alarm(struct spray *, struct sender *, uint64_t now_ns);

#endif
