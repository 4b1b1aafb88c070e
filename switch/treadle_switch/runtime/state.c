/* Creating, loading and destroying a switch; its lock; and its notices (messages to Python). */
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#include "match.h"

enum { LAZY_BYTES = 1 << 15, MAX_NOTICE_BYTES = 1 << 24 };

void *tsw_allocate(size_t size) {
    if (size < LAZY_BYTES) return calloc(1, size + !size); /* calloc of 0 may give NULL */
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (memory == MAP_FAILED) return NULL;
    madvise(memory, size, MADV_NOHUGEPAGE); /* otherwise one touched cell would cost 2 MiB */
    return memory;
}

void tsw_release(void *memory, size_t size) {
    if (size < LAZY_BYTES)
        free(memory);
    else if (memory)
        munmap(memory, size);
}

void tsw_lock(tsw_switch *sw) {
    if (pthread_mutex_trylock(&sw->lock) == 0) return;
    sw->waiting++;
    pthread_mutex_lock(&sw->lock);
    sw->waiting--;
}

void tsw_unlock(tsw_switch *sw) { pthread_mutex_unlock(&sw->lock); }

/* The slack is for what an architecture puts around a frame, such as its intrinsic metadata. */
static size_t frame_buffer_size(const tsw_program *program) {
    return program->max_header_bytes + TSW_MAX_FRAME + CACHE_LINE;
}

static u32 table_copies(const tsw_program *program) {
    return program->table_count * program->architecture->pipes;
}

static u32 array_copies(const tsw_program *program) {
    return program->array_count * program->architecture->pipes;
}

/* The arrays lie end to end, so that an untouched page of a small one costs nothing either. Gaps
 * keep the first cells of arrays of equal sizes out of one set of the processor's cache. */
static size_t array_offset(const tsw_program *program, u32 copy) {
    size_t lines = 0;
    for (u32 i = 0; i < copy; i++)
        lines += program->array_bytes[i % program->array_count] / CACHE_LINE + 1;
    return lines * CACHE_LINE;
}

static void unload(tsw_switch *sw) {
    const tsw_program *program = sw->program;
    if (!program) return;
    for (u32 i = 0; sw->tables && i < table_copies(program); i++) tsw_table_free(&sw->tables[i]);
    tsw_release(sw->array_memory, array_offset(program, array_copies(program)));
    free(sw->tables);
    free(sw->arrays);
    free(sw->scopes);
    tsw_release(sw->chip, program->architecture->chip_bytes);
    free(sw->context);
    free(sw->spare);
    tsw_release(sw->out, frame_buffer_size(program));
    tsw_release(sw->recirculated, frame_buffer_size(program));
    tsw_release(sw->multicast_groups, TSW_MULTICAST_GROUPS * sizeof(void *));
    tsw_release(sw->clone_sessions, TSW_CLONE_SESSIONS * sizeof(void *));
    sw->program = sw->active = NULL;
    sw->chip = NULL;
}

static tsw_context *new_context(tsw_switch *sw) {
    size_t size = (sw->program->context_size + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
    tsw_context *c = aligned_alloc(CACHE_LINE, size);
    if (!c) return NULL;
    memset(c, 0, size);
    *c = (tsw_context){.sw = sw, .tables = sw->tables, .arrays = sw->arrays};
    return c;
}

static bool load(tsw_switch *sw, const tsw_program *program) {
    sw->program = program;
    sw->tables = calloc(table_copies(program) + 1, sizeof *sw->tables);
    sw->scopes = calloc(table_copies(program) + 1, sizeof *sw->scopes);
    sw->chip = tsw_allocate(program->architecture->chip_bytes);
    sw->arrays = calloc(array_copies(program) + 1, sizeof *sw->arrays);
    sw->array_memory = tsw_allocate(array_offset(program, array_copies(program)));
    sw->context = new_context(sw);
    sw->spare = new_context(sw);
    sw->out = tsw_allocate(frame_buffer_size(program));
    sw->recirculated = tsw_allocate(frame_buffer_size(program));
    sw->multicast_groups = tsw_allocate(TSW_MULTICAST_GROUPS * sizeof(void *));
    sw->clone_sessions = tsw_allocate(TSW_CLONE_SESSIONS * sizeof(void *));
    bool ok = sw->tables && sw->scopes && sw->chip && sw->arrays && sw->array_memory &&
              sw->context && sw->spare && sw->out && sw->recirculated && sw->multicast_groups &&
              sw->clone_sessions;
    for (u32 i = 0; ok && i < table_copies(program); i++) {
        sw->scopes[i] = &sw->tables[i % program->table_count];
        ok = tsw_table_init(&sw->tables[i], &program->shapes[i % program->table_count]);
    }
    for (u32 i = 0; ok && i < array_copies(program); i++)
        sw->arrays[i] = sw->array_memory + array_offset(program, i);
    return ok;
}

bool tsw_load(tsw_switch *sw, const tsw_program *program) {
    tsw_lock(sw);
    unload(sw);
    sw->random = sw->options.seed;
    sw->generator_due_ns = UINT64_MAX;
    sw->notices.size = 0;
    memset(sw->reasons, 0, sizeof sw->reasons);
    bool ok = !program || load(sw, program);
    if (!ok) unload(sw);
    tsw_unlock(sw);
    return ok;
}

void tsw_activate(tsw_switch *sw) {
    tsw_lock(sw);
    sw->active = sw->program;
    tsw_unlock(sw);
}

tsw_switch *tsw_create(const tsw_options *options) {
    tsw_switch *sw = calloc(1, sizeof *sw);
    if (!sw) return NULL;
    sw->options = *options;
    sw->port_epoch = 1;
    sw->notices.wake_fd = -1;
    pthread_mutexattr_t recursive; /* for tsw_change_at_once */
    pthread_mutexattr_init(&recursive);
    pthread_mutexattr_settype(&recursive, PTHREAD_MUTEX_RECURSIVE);
    pthread_mutex_init(&sw->lock, &recursive);
    return sw;
}

void tsw_destroy(tsw_switch *sw) {
    unload(sw);
    for (u32 size = 0; size < TSW_SPARE_SIZES; size++)
        for (tsw_packet *next, *each = sw->spare_bodies[size].first; each; each = next) {
            next = each->next;
            free(each);
        }
    pthread_mutex_destroy(&sw->lock);
    free(sw->notices.bytes);
    free(sw);
}

void tsw_copy(tsw_switch *sw, void *to, const void *from, size_t size) {
    tsw_lock(sw);
    memcpy(to, from, size);
    tsw_unlock(sw);
}

void *tsw_array(tsw_switch *sw, u32 array) { return sw->arrays[array]; }
u64 *tsw_default_call(tsw_switch *sw, u32 table) { return sw->tables[table].default_call; }
tsw_direct *tsw_default_direct(tsw_switch *sw, u32 table) { return sw->tables[table].default_direct; }
void *tsw_chip(tsw_switch *sw) { return sw->chip; }
const tsw_replicas **tsw_multicast_groups(tsw_switch *sw) { return sw->multicast_groups; }
const tsw_replicas **tsw_clone_sessions(tsw_switch *sw) { return sw->clone_sessions; }
u64 *tsw_reason_counts(tsw_switch *sw) { return sw->reasons; }
void tsw_set_hooks(tsw_switch *sw, const tsw_hooks *hooks) { sw->hooks = *hooks; }
void tsw_set_tracing(tsw_switch *sw, bool on) { sw->tracing = on; }

void tsw_set_scope(tsw_switch *sw, u32 table, u32 copy) {
    tsw_lock(sw);
    sw->scopes[table] = &sw->tables[copy];
    tsw_unlock(sw);
}

void tsw_count_drop(tsw_switch *sw, tsw_reason reason) {
    tsw_lock(sw);
    sw->reasons[reason]++;
    tsw_unlock(sw);
}

bool tsw_is_port_up(tsw_switch *sw, u16 port) { return !sw->port_down[port]; }

void tsw_set_port_state(tsw_switch *sw, u16 port, bool up) {
    if (port >= TSW_PORTS) return;
    bool goes_down = !up && !sw->port_down[port];
    if (goes_down && sw->active && sw->active->architecture->port_went_down)
        sw->active->architecture->port_went_down(sw, port);
    sw->port_down[port] = !up;
    sw->port_epoch++;
}

static bool reserve_notices(tsw_switch *sw, size_t size) {
    if (size <= sw->notices.capacity) return true;
    u8 *bytes = size <= MAX_NOTICE_BYTES ? realloc(sw->notices.bytes, 2 * size) : NULL;
    if (!bytes) return false;
    sw->notices.bytes = bytes;
    sw->notices.capacity = 2 * size;
    return true;
}

void tsw_notify(tsw_switch *sw, tsw_notice_kind kind, u32 subject, u64 value, const void *bytes,
                size_t size) {
    tsw_notice notice = {.kind = kind, .subject = subject, .value = value, .size = size};
    size_t start = sw->notices.size, end = start + sizeof notice + size;
    if (!reserve_notices(sw, end)) {
        /* A lost trace record does not count as a drop. */
        sw->reasons[TSW_DROP_CONTROLLER_BUSY] += kind < TSW_TRACE_ARRIVAL;
        return;
    }
    memcpy(sw->notices.bytes + start, &notice, sizeof notice);
    if (size) memcpy(sw->notices.bytes + start + sizeof notice, bytes, size);
    sw->notices.size = end;
    if (start == 0 && sw->notices.wake_fd >= 0) eventfd_write(sw->notices.wake_fd, 1);
}

size_t tsw_take_notices(tsw_switch *sw, void *out, size_t capacity) {
    tsw_lock(sw);
    size_t size = sw->notices.size;
    if (size && size <= capacity) {
        memcpy(out, sw->notices.bytes, size);
        sw->notices.size = 0;
    }
    tsw_unlock(sw);
    return size;
}
