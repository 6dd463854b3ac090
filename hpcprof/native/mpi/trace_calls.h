/* The steps of recording a call. Part of trace.c. They go around the counting.
 * A call is recorded as it starts, so that a kill leaves it in the trace. */
#pragma once

#include "count.h"
#include "trace_messages.h"

#define FEW_REQUESTS 32
#define UNDEFINED (-32766) /* MPI_UNDEFINED, in both families */

/* What a call does to messages. */
enum action {
    NONE, EXCHANGE, PREPARE, START,
    ALL_DONE, ANY_DONE, SOME_DONE, CANCEL, FREE /* these still matter after the span */
};

static struct {
    uint32_t name; /* in the trace */
    uint8_t action, is_named;
} known_calls[512];

INLINE uint32_t name_of(const struct route *route)
{
    if (unlikely(!LOAD(known_calls[route->call].is_named))) {
        const char *name = route->stored->name;
        known_calls[route->call].name = trace_name(name, strlen(name));
        PUBLISH(known_calls[route->call].is_named, 1);
    }
    return known_calls[route->call].name;
}

/* A call in progress. */
struct traced {
    kind *count;
    const struct route *route;
    const word *args;
    word caller;
    struct entry *entry;
    uint64_t start;
    uint32_t record; /* 0 outside the span */
    int is_early;
};

/* Make the call, with `status` for its last argument if that is given, and end its record. */
INLINE int run(struct traced *call, void *status)
{
    const struct route *route = call->route;
    const word *args = call->args;
    word changed[13];
    if (unlikely(status)) {
        memset(changed, 0, sizeof changed);
        memcpy(changed, args, route->arity * sizeof *args);
        changed[route->arity - 1] = (word)status;
        args = changed;
    }
    uint64_t bytes = call->entry->site->record->bytes;
    int result = call->count ? call->count(route, args, call->caller)
                             : count_found(call->entry, route, args, call->start);
    const struct thread_record *thread = call->entry->thread->record;
    int was_timed = thread->returned_at >= call->start;
    uint64_t end = was_timed ? thread->returned_at : trace_now();
    if (unlikely(call->is_early) && trace_overlaps(call->start, end))
        call->record = trace_add(RECORD_MPI, name_of(route), call->start, 0, 0, NO_PEER);
    if (call->record) {
        record_at(call->record)->amount = call->entry->site->record->bytes - bytes;
        record_at(call->record)->detail = was_timed ? (int)thread->peer : NO_PEER;
        trace_end(call->record, end);
    }
    /* After an error, it is not known which messages have been sent or taken. */
    if (unlikely(result) && known_calls[route->call].action != NONE && !trace_is_over(call->start))
        trace->is_unmatchable = 1;
    return result;
}

INLINE int exchange(struct traced *call)
{
    const struct route *route = call->route;
    const word *args = call->args;
    struct message out = {0}, in = {0};
    if (HAS(TO)) {
        out = describe(call->entry, route, args, TO);
        note_posted(&out, call->record, call->is_early);
    }
    if (HAS(FROM)) {
        in = describe(call->entry, route, args, FROM);
        if (!HAS(FLAG)) /* most polls find nothing */
            note_posted(&in, call->record, call->is_early);
    }
    uint64_t own_status[3];
    word given = args[route->arity - 1];
    int lends_status = !HAS(NEW_REQUEST) && needs_status(&in) && is_ignored(given);
    int result = run(call, lends_status ? own_status : NULL);
    if (result || (HAS(FLAG) && !*(const int *)ARG(FLAG)))
        return result;
    complete(&out, call->record, NULL);
    if (HAS(FLAG))
        note_posted(&in, call->is_early ? 0 : call->record, call->is_early);
    if (!HAS(NEW_REQUEST))
        complete(&in, call->record, lends_status ? (const int *)own_status : (const int *)given);
    else if (HAS(TO) && needs_status(&in)) /* MPICH leaves the status of an Isendrecv unset */
        complete(&in, 0, NULL);
    else if (HAS(FROM) && (int)ARG(FROM) != abi.proc_null)
        await(handle_at(ARG(NEW_REQUEST), 0), &in);
    return result;
}

static int prepare(struct traced *call)
{
    const struct route *route = call->route;
    const word *args = call->args;
    int result = run(call, NULL);
    if (!result) {
        struct message message = describe(call->entry, route, args, HAS(TO) ? TO : FROM);
        keep_each_start(handle_at(ARG(NEW_REQUEST), 0), &message);
    }
    return result;
}

/* `few` if it is enough for `count` things. None if memory has run out. */
INLINE void *room_for(void *few, int count, size_t bytes)
{
    void *room = count <= FEW_REQUESTS ? few : malloc((size_t)count * bytes);
    if (unlikely(!room))
        trace->is_unmatchable = 1;
    return room;
}

static int start(struct traced *call)
{
    const struct route *route = call->route;
    const word *args = call->args;
    int count = count_requests(route, args);
    struct message few[FEW_REQUESTS], *given = room_for(few, count, sizeof *few);
    for (int i = 0; given && i < count; i++)
        given[i] = find_each_start(handle_at(ARG(REQUESTS), i));
    int result = run(call, NULL);
    for (int i = 0; given && !result && i < count; i++) {
        word handle = handle_at(ARG(REQUESTS), i);
        if (!given[i].inbox)
            continue;
        keep_each_start(handle, &given[i]); /* Open MPI may have put another in its place */
        note_posted(&given[i], call->is_early ? 0 : call->record, call->is_early);
        if (given[i].kind == RECORD_SEND)
            complete(&given[i], call->record, NULL);
        else
            await(handle, &given[i]);
    }
    if (given != few)
        free(given);
    return result;
}

/* A wait or a test. It overwrites the handles of the requests that it completes. */
INLINE int await_requests(struct traced *call, enum action action)
{
    const struct route *route = call->route;
    const word *args = call->args;
    int count = __atomic_load_n(&n_pending, __ATOMIC_RELAXED) ? count_requests(route, args) : 0;
    struct {
        word handle; /* 0: not a pending receive */
        uint64_t serial;
    } few[FEW_REQUESTS], *given = room_for(few, count, sizeof *few);
    if (count <= 0 || !given)
        return run(call, NULL);
    int wants_status = 0;
    lock();
    for (int i = 0; i < count; i++) {
        word handle = handle_at(ARG(REQUESTS), i);
        const struct request *request = find_pending(handle);
        given[i].handle = request ? handle : 0;
        given[i].serial = request ? request->serial : 0;
        wants_status |= request && needs_status(&request->message);
    }
    unlock();

    uint64_t few_statuses[FEW_REQUESTS][3];
    void *lent = NULL;
    char *statuses = (char *)args[route->arity - 1];
    if (is_ignored((word)statuses))
        statuses = lent = wants_status ? room_for(few_statuses, count, sizeof *few_statuses) : NULL;
    int result = run(call, lent);

    /* Waitany and Testany give one index. Waitsome and Testsome give a count and indices. */
    const int *answer = action == ALL_DONE ? NULL : (const int *)args[2];
    int n_done = result || (HAS(FLAG) && !*(const int *)ARG(FLAG)) ? 0
                 : action == ALL_DONE                              ? count
                 : *answer == UNDEFINED                            ? 0
                 : action == ANY_DONE                              ? 1
                                                                   : *answer;
    for (int done = 0; done < n_done; done++) {
        int i = action == ALL_DONE ? done : action == ANY_DONE ? *answer : ((int *)args[3])[done];
        if ((unsigned)i < (unsigned)count && given[i].handle)
            complete_request(given[i].handle, given[i].serial, call->record,
                             statuses ? (int *)(statuses + (size_t)done * status_bytes()) : NULL);
    }
    if (lent && lent != few_statuses)
        free(lent);
    if (given != few)
        free(given);
    return result;
}

static void cancel(const struct traced *call, word handle)
{
    lock();
    struct request *request = find_pending(handle);
    if (request) {
        request->message.is_cancelling = 1;
        if (request->message.record) {
            uint32_t *what = &record_at(request->message.record)->what;
            *what = (*what & ~0xffu) | RECORD_CANCELLING;
        }
    } else if (!trace_is_over(call->start)) {
        trace->is_unmatchable = 1; /* a send, which may or may not arrive */
    }
    unlock();
}

static void forget(word handle)
{
    lock();
    const struct request *request = find_pending(handle);
    uint64_t serial = request ? request->serial : 0;
    unlock();
    complete_request(handle, serial, 0, NULL);
    keep_each_start(handle, NULL);
}

/* With no `count`, the call is counted by a copy of the code that is compiled for its route. That
 * copy shares the site and the reading of the clock. */
INLINE int record_call(kind *count, const struct route *route, const word *args, word caller,
                       enum action action)
{
    struct entry entry;
    struct traced call = {
        .count = count, .route = route, .args = args, .caller = caller, .entry = &entry};
    if (unlikely(action == FREE) && args[0] && LOAD(counting))
        forget(handle_at(args[0], 0));
    if (unlikely(action == FREE || count == on_finalize || !find_site(&entry, route, caller)))
        return (count ? count : on_call)(route->stored, args, caller);

    call.start = trace_now();
    if (unlikely(trace_is_over(call.start))) {
        /* Receives that were posted in the span are followed to their end. */
        if (!__atomic_load_n(&n_pending, __ATOMIC_RELAXED))
            is_tracing = 0;
        if (action < ALL_DONE)
            return (count ? count : on_call)(route->stored, args, caller);
    } else if (!(call.is_early = call.start < trace->from)) {
        if (unlikely(!LOAD(has_begun)))
            begin_messages();
        call.record = trace_add(RECORD_MPI, name_of(route), call.start, 0, 0, NO_PEER);
    }
    switch (action) {
    case EXCHANGE:
        return exchange(&call);
    case PREPARE:
        return prepare(&call);
    case START:
        return start(&call);
    case ALL_DONE:
    case ANY_DONE:
    case SOME_DONE:
        return await_requests(&call, action);
    case CANCEL:
        if (args[0])
            cancel(&call, handle_at(args[0], 0));
        return run(&call, NULL);
    default:
        return run(&call, NULL);
    }
}
