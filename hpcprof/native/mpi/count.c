/* What a wrapper does, for each kind of call. */
#include "count.h"

uint64_t request_peers[COUNT_OF(request_peers)];

int on_call(const struct route *route, const word *args, word caller)
{
    return count_call(route, args, caller);
}

static __attribute__((noinline)) int timed_poll(struct entry *entry, const struct route *route,
                                                const word *args)
{
    int peer = HAS(FROM)       ? peer_of(entry, route, args, FROM)
               : HAS(REQUESTS) ? peer_of_requests(route, args)
                               : NO_PEER;
    uint64_t start = 0, end;
    int result = timed(entry, route, args, peer, &start, &end);
    add_time(entry, sample_poll(entry->thread, entry->site, start, end));
    return result;
}

/* Polls come by the million. All are counted, and a sample is timed. */
int on_poll(const struct route *route, const word *args, word caller)
{
    struct entry entry;
    if (!enter(&entry, route, caller))
        return forward(route, args);
    int result;
    if (likely(entry.site->skip)) {
        entry.site->skip--;
        result = forward(route, args);
    } else {
        result = timed_poll(&entry, route, args);
    }
    if (result || *(const int *)ARG(FLAG))
        entry.thread->record->polling_since = 0;
    return leave(&entry, result);
}

/* Making a persistent request sends nothing. Its bytes go to each MPI_Start. */
int on_prepare(const struct route *route, const word *args, word caller)
{
    struct entry entry;
    if (!enter(&entry, route, caller))
        return forward(route, args);
    int result = blocking(&entry, route, args, NO_PEER, 0);
    if (!result) {
        int to = HAS(TO) ? peer_of(&entry, route, args, TO) : NO_PEER;
        int waits_for = HAS(FROM) ? peer_of(&entry, route, args, FROM) : to;
        struct persistent what = {bytes_sent(entry.thread, route, args), to, waits_for, NULL};
        if (route->together) {
            what.waits_for = WHOLE_GROUP;
            what.tally = find_tally(entry.thread, handle_of(ARG(COMM)), 0);
        }
        keep_persistent(handle_at(ARG(NEW_REQUEST), 0), what);
    }
    return leave(&entry, result);
}

/* The requests are looked up first: where a buffered send is still on its way from the last start,
 * Open MPI puts a new request in its place. */
int on_start(const struct route *route, const word *args, word caller)
{
    struct entry entry;
    if (!enter(&entry, route, caller))
        return forward(route, args);
    struct {
        word request;
        struct persistent what;
    } few[64], *given = few;
    int count = count_requests(route, args), peer = NO_PEER;
    if (count > (int)COUNT_OF(few) && !(given = malloc((size_t)count * sizeof *given)))
        count = 0;
    for (int i = 0; i < count; i++) {
        given[i].request = handle_at(ARG(REQUESTS), i);
        given[i].what = find_persistent(given[i].request);
        if (given[i].what.tally) {
            number_collective(entry.thread, given[i].what.tally, 0);
            peer = WHOLE_GROUP;
        }
    }
    int result = blocking(&entry, route, args, peer, 0);
    for (int i = 0; !result && i < count; i++) {
        word request = handle_at(ARG(REQUESTS), i);
        if (unlikely(request != given[i].request))
            keep_persistent(request, given[i].what);
        add_message(&entry, given[i].what.bytes, given[i].what.to);
        note_request(entry.thread, request, given[i].what.waits_for);
    }
    if (given != few)
        free(given);
    return leave(&entry, result);
}

/* Not counted: it only frees a handle for other uses. */
int on_free(const struct route *route, const word *args, word caller)
{
    (void)caller;
    if (ARG(REQUESTS))
        keep_persistent(handle_at(ARG(REQUESTS), 0), NOT_PERSISTENT);
    return forward(route, args);
}

/* Counted for the sake of its site. It does not return, so there is nothing to time. */
int on_abort(const struct route *route, const word *args, word caller)
{
    struct entry entry;
    int is_counted = enter(&entry, route, caller);
    record_abort((int)args[1]);
    int result = forward(route, args);
    return is_counted ? leave(&entry, result) : result;
}
