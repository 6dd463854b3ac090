/* The messages of a trace, so that a reader can join each send to its receive. Part of trace.c.
 *
 * Nothing is added to a message. MPI keeps the order of those on one channel, which is a
 * communicator, a sender, a receiver and a tag. So the nth send on it meets the nth receive that
 * was posted. Before the span, messages are only counted by channel. In a record:
 *
 *   amount  a hash of the communicator and the receiver
 *   name    the sender's rank in the communicator, plus one; 0 for any, until that is known
 *   detail  the tag; ANY_TAG until that is known
 *   start   the record of the call that posted it, or EARLY plus a count
 *   end     the record of the call that completed it, an outcome, or 0 while it is pending
 */
#pragma once

#include <sched.h>

#define EARLY ((uint64_t)1 << 63)
#define MAX_CHANNELS 65536 /* that are counted before the span */

enum outcome { ENDED_UNTRACED = 1, CANCELLED };

struct message {
    uint64_t inbox; /* 0: there is no message, or its communicator is not known */
    int source, tag;
    uint8_t kind;
    uint8_t is_early, is_cancelling;
    uint32_t record;
};

/* A receive that is pending, or any persistent request. MPI uses handles again, so these stay. */
struct request {
    struct message message, each_start;
    uint64_t serial; /* how often it has been posted */
    int is_pending;
};

struct channel {
    struct message message;
    uint64_t count;
};

static struct map requests, channels; /* under the lock, like the next two */
static uint64_t n_pending;
static int has_begun; /* the counts are in the trace */
static int (*test_cancelled)(const void *, int *);

static int is_locked;
static int has_threads = 1; /* that may call MPI at the same time */

INLINE void lock(void)
{
    while (has_threads && unlikely(__atomic_exchange_n(&is_locked, 1, __ATOMIC_ACQUIRE)))
        sched_yield();
}

INLINE void unlock(void)
{
    PUBLISH(is_locked, 0);
}

INLINE int is_wildcard(const struct message *message)
{
    return message->source < 0 || message->tag == ANY_TAG;
}

INLINE int needs_status(const struct message *message)
{
    return message->inbox && (is_wildcard(message) || message->is_cancelling);
}

/* What the call sends, or receives. The tag always follows the rank. */
INLINE struct message describe(struct entry *entry, const struct route *route, const word *args,
                               enum role role)
{
    int rank = (int)ARG(role), tag = (int)args[route->at[role] + 1];
    word comm = handle_of(ARG(COMM));
    struct thread *thread = entry->thread;
    const struct known_group *known = place_of_group(thread, comm);
    struct group *group = likely(is_known(known, comm)) ? known->group : group_of(thread, comm, 0);
    uint64_t id = group && rank != abi.proc_null ? group->name : 0;
    int receiver = !id ? -1 : role == TO ? peer_of(entry, route, args, TO) : world_rank;
    if (receiver < 0)
        return (struct message){0};
    return (struct message){.inbox = stir(id, (uint64_t)receiver),
                            .source = role == TO ? group->rank : rank < 0 ? -1 : rank,
                            .tag = tag,
                            .kind = role == TO ? RECORD_SEND : RECORD_RECEIVE};
}

INLINE uint32_t add_record(const struct message *message, uint64_t start, uint64_t end)
{
    return trace_add(message->is_cancelling ? RECORD_CANCELLING : message->kind,
                     (uint32_t)(message->source + 1), start, end, message->inbox, message->tag);
}

/* `call` is the record of the call that posts it, or 0 outside the span. */
INLINE void note_posted(struct message *message, uint32_t call, int is_early)
{
    message->is_early = (uint8_t)is_early;
    message->record = call && message->inbox ? add_record(message, call, 0) : 0;
}

/* Write down what went before the span. */
static __attribute__((noinline)) void begin_messages(void)
{
    lock();
    for (uint32_t i = 0; !has_begun && channels.slots && i <= channels.mask; i++) {
        const struct channel *channel = channels.slots[i].value;
        if (channel)
            add_record(&channel->message, EARLY + channel->count, ENDED_UNTRACED);
    }
    for (uint32_t i = 0; !has_begun && requests.slots && i <= requests.mask; i++) {
        struct request *request = requests.slots[i].value;
        if (request && request->is_pending && request->message.inbox)
            request->message.record = add_record(&request->message, EARLY + 1, 0);
    }
    map_clear(&channels, free);
    PUBLISH(has_begun, 1);
    unlock();
}

static __attribute__((noinline)) void count_early(const struct message *message)
{
    uint64_t key = stir(stir(message->inbox, (uint64_t)message->source << 8 | message->kind),
                        (uint64_t)message->tag);
    lock();
    struct channel *channel = map_get(&channels, key);
    if (has_begun) {
        add_record(message, EARLY + 1, ENDED_UNTRACED);
    } else if (channel) {
        channel->count++;
    } else if (channels.used < MAX_CHANNELS && (channel = malloc(sizeof *channel)) &&
               map_put(&channels, key, channel)) {
        *channel = (struct channel){*message, 1};
    } else {
        free(channel);
        trace->is_unmatchable = 1;
    }
    unlock();
}

INLINE size_t status_bytes(void)
{
    return abi.wide_handles ? 24 : 20;
}

INLINE int is_ignored(word status)
{
    return status == (abi.wide_handles ? 0 : 1);
}

/* It has arrived, or left, in the call with the record `call`. Without a status, a receive that
 * needs one stays pending for good. */
INLINE void complete(struct message *message, uint32_t call, const int *status)
{
    if (!message->record && !(message->inbox && message->is_early))
        return;
    if (unlikely(needs_status(message))) {
        int was_cancelled = 0;
        if (!status || (message->is_cancelling &&
                        (!test_cancelled || test_cancelled(status, &was_cancelled)))) {
            if (!message->record)
                trace->is_unmatchable = 1;
            return;
        }
        if (was_cancelled) {
            if (message->record)
                trace_end(message->record, CANCELLED);
            return;
        }
        const int *source_and_tag = status + (abi.wide_handles ? 0 : 2);
        message->source = source_and_tag[0];
        message->tag = source_and_tag[1];
        message->is_cancelling = 0;
        if (message->record) {
            struct record *record = record_at(message->record);
            record->what = (uint32_t)(message->source + 1) << 8 | RECORD_RECEIVE;
            record->detail = message->tag;
        }
    }
    if (message->record)
        trace_end(message->record, call ? call : ENDED_UNTRACED);
    else
        count_early(message);
}

/* Under the lock. None if memory has run out. */
INLINE struct request *request_of(word handle)
{
    struct request *request = map_get(&requests, handle);
    if (likely(request))
        return request;
    if ((request = calloc(1, sizeof *request)) && map_put(&requests, handle, request))
        return request;
    free(request);
    trace->is_unmatchable = 1;
    return NULL;
}

/* A receive that a later call will complete. */
INLINE void await(word handle, struct message *message)
{
    lock();
    struct request *request = request_of(handle);
    if (request) {
        if (unlikely(has_begun && message->inbox && message->is_early))
            message->record = add_record(message, EARLY + 1, 0);
        /* The one before it was completed unseen, or on another thread just now. */
        if (unlikely(request->is_pending && request->message.is_early) &&
            !request->message.record && request->message.inbox)
            trace->is_unmatchable = 1;
        n_pending += !request->is_pending;
        request->serial++;
        request->is_pending = 1;
        request->message = *message;
    }
    unlock();
}

/* Under the lock. */
INLINE struct request *find_pending(word handle)
{
    struct request *request = map_get(&requests, handle);
    return request && request->is_pending ? request : NULL;
}

/* Complete the receive that a handle stood for, if it is still the one that `serial` names: MPI may
 * have given the handle to another thread since. */
INLINE void complete_request(word handle, uint64_t serial, uint32_t call, const int *status)
{
    struct message message = {0};
    lock();
    struct request *request = find_pending(handle);
    if (likely(request && request->serial == serial)) {
        message = request->message;
        request->is_pending = 0;
        n_pending--;
    }
    unlock();
    complete(&message, call, status);
}

static void keep_each_start(word handle, const struct message *message)
{
    lock();
    struct request *request = message ? request_of(handle) : map_get(&requests, handle);
    if (request)
        request->each_start = message ? *message : (struct message){0};
    unlock();
}

static struct message find_each_start(word handle)
{
    lock();
    const struct request *request = map_get(&requests, handle);
    struct message message = request ? request->each_start : (struct message){0};
    unlock();
    return message;
}
