/* The steps of counting a call. This is the hot path: no locks and no atomics. */
#pragma once

#include "probe.h"

#define STATUS (args[route->arity - 1]) /* of a blocking receive; 0 or 1 if it is to be ignored */
#define ANY_TAG (-1) /* in both families */
#define MOST_REQUESTS_ASKED 16 /* in a longer list, no one peer is looked for */

/* The peer of each request, under a hash of its handle. A lost entry only leaves one unnamed. */
extern uint64_t request_peers[1024] __attribute__((visibility("hidden")));

/* A counted call in progress. */
struct entry {
    volatile word live;
    struct thread *thread;
    struct site *site;
};

/* Returns 0 if the call is not to be counted. */
INLINE int find_site(struct entry *entry, const struct route *route, word caller)
{
    struct thread *thread = self.thread;
    if (unlikely(!thread || thread->frame || thread->ledger != counting) &&
        !(thread = find_thread(&entry->live)))
        return 0;
    if (self.fortran_caller)
        caller = self.fortran_caller;
    struct site *site = map_get(&thread->sites, site_key(route, caller));
    if (unlikely(!site) && !(site = add_site(thread, route->stored, caller)))
        return 0;
    entry->thread = thread;
    entry->site = site;
    return likely(site->record);
}

INLINE void enter_site(struct entry *entry)
{
    entry->live = LIVE_FRAME;
    entry->thread->frame = &entry->live;
    entry->site->record->counts++;
}

INLINE int enter(struct entry *entry, const struct route *route, word caller)
{
    if (!find_site(entry, route, caller))
        return 0;
    enter_site(entry);
    return 1;
}

INLINE int leave(struct entry *entry, int result)
{
    entry->thread->frame = NULL;
    return result;
}

INLINE void add_time(struct entry *entry, uint64_t time)
{
    entry->site->record->time += time;
    entry->thread->record->wait += time;
    self.wait += time;
}

/* Forward the call between two readings of the clock, showing meanwhile where the thread is.
 * `start` is 0, unless the first reading has been made already. */
INLINE int timed(struct entry *entry, const struct route *route, const word *args, int peer,
                 uint64_t *start, uint64_t *end)
{
    volatile struct thread_record *record = entry->thread->record;
    record->site = entry->site->number;
    record->peer = peer;
    record->since = *start = *start ? *start : clock_now(use_cycles);
    int result = forward(route, args);
    *end = clock_now(use_cycles);
    record->since = 0;
    if (unlikely(*end < *start)) /* moved to a core whose counter is a little behind */
        *end = *start;
    if (unlikely(*end >= entry->thread->due))
        note_span(entry->thread, *start, *end);
    entry->thread->gap_messages = entry->thread->record->messages;
    return result;
}

INLINE int blocking(struct entry *entry, const struct route *route, const word *args, int peer,
                    uint64_t start)
{
    uint64_t end;
    entry->thread->record->polling_since = 0;
    int result = timed(entry, route, args, peer, &start, &end);
    add_time(entry, end - start);
    entry->thread->record->returned_at = end;
    return result;
}

INLINE int peer_of(struct entry *entry, const struct route *route, const word *args, enum role role)
{
    int rank = (int)ARG(role), is_window = HAS(WINDOW);
    word handle = handle_of(is_window ? ARG(WINDOW) : ARG(COMM));
    if (handle == abi.world && (unsigned)rank < (unsigned)world_size)
        return rank;
    const struct known_group *known = place_of_group(entry->thread, handle);
    if (likely(is_known(known, handle) && (unsigned)rank < (unsigned)known->n_translated &&
               known->group->world_ranks[rank]))
        return known->group->world_ranks[rank] - 2;
    return translate_rank(entry->thread, handle, is_window, rank);
}

/* Number a collective. It is a meeting if one is due, and none can leave before all have come.
 * Threads share the tally of a communicator's duplicates, and a lost count would stay lost. */
INLINE void number_collective(struct thread *thread, struct tally *tally, int may_meet)
{
    uint64_t number = unlikely(has_other_threads)
                          ? __atomic_add_fetch(&tally->number, 1, __ATOMIC_RELAXED)
                          : ++tally->number;
    thread->record->group = tally->id;
    thread->record->number = number;
    if (unlikely(number >= tally->next_meeting) && (may_meet || number == 1)) {
        thread->meeting = take_meeting(tally); /* the first one also tells of the group */
        thread->due = 0;
    }
}

INLINE int enter_collective(struct thread *thread, const struct route *route, const word *args)
{
    word handle = handle_of(HAS(WINDOW) ? ARG(WINDOW) : ARG(COMM));
    const struct known_group *known = place_of_group(thread, handle);
    struct tally *tally = likely(is_known(known, handle)) ? known->group->tally : NULL;
    if (unlikely(!tally))
        tally = find_tally(thread, handle, HAS(WINDOW));
    number_collective(thread, tally, !HAS(ROOT) && !HAS(NEW_REQUEST));
    return WHOLE_GROUP;
}

/* Show that a transfer with this peer is under way. Peers that are 32 apart share a bit. */
INLINE void post(struct thread *thread, int peer)
{
    uint64_t bits = peer >= 0 ? 1u << ((peer - world_rank) & 31) : peer == ANY_PEER ? ~0u : 0;
    thread->record->posted = (thread->record->posted & thread->kept) | bits;
    thread->kept = UINT64_MAX;
}

/* Number a send or a receive among those with its peer, so that readers can tell whether the other
 * side has begun it. Moment.messages in store/schema.py explains the bits. A receive whose
 * source stays unknown cannot be numbered, and so none after it can. Each communicator shifts the
 * tag by its own amount, as a message on one is not the message that another waits for. */
INLINE void count_message(struct thread *thread, word comm, int peer, int tag, int is_receive)
{
    if (comm != abi.world && tag != ANY_TAG) /* finding the peer has made its group known */
        tag = (int)((uint32_t)tag + place_of_group(thread, comm)->tag_shift);
    uint32_t *counts = message_counts, shift = is_receive ? 9 : 0;
    if (unlikely(!counts || peer == ANY_PEER)) {
        if (counts)
            message_counts = NULL;
        thread->record->messages = 0;
    } else if (likely((unsigned)peer < (unsigned)world_size)) {
        uint32_t who = 0x1000 | (peer & 0xfff), old = counts[peer] & 0x3ffff;
        uint32_t side = (uint32_t)(tag & 15) << 5 | (((old >> shift) + 1) & 31);
        uint32_t now = counts[peer] = who << 18 | (old & ~(511u << shift)) | side << shift;
        uint64_t before = thread->record->messages;
        before = (uint32_t)before >> 18 == who ? before >> 32 : before;
        thread->record->messages = before << 32 | now;
    }
}

INLINE void note_request(struct thread *thread, word request, int peer)
{
    post(thread, peer);
    uint64_t hash = hash_of(request);
    __atomic_store_n(&request_peers[hash % COUNT_OF(request_peers)], hash << 32 | (uint32_t)peer,
                     __ATOMIC_RELAXED);
}

/* A small send is complete at once, and both families then hand out a predefined request. */
INLINE int is_complete(word request)
{
    return request == abi.null_request ||
           (abi.wide_handles ? request : request & 0xfc000000) == abi.done_request;
}

INLINE int count_requests(const struct route *route, const word *args)
{
    return !ARG(REQUESTS) ? 0 : HAS(HOW_MANY) ? (int)ARG(HOW_MANY) : 1;
}

/* The peer that all the pending requests share, if there is one. */
INLINE int peer_of_requests(const struct route *route, const word *args)
{
    int count = count_requests(route, args), shared = NO_PEER;
    if (count > MOST_REQUESTS_ASKED)
        return NO_PEER;
    for (int i = 0; i < count; i++) {
        word request = handle_at(ARG(REQUESTS), i);
        if (is_complete(request))
            continue;
        uint64_t hash = hash_of(request);
        uint64_t noted =
            __atomic_load_n(&request_peers[hash % COUNT_OF(request_peers)], __ATOMIC_RELAXED);
        int peer = noted >> 32 == hash ? (int)(uint32_t)noted : NO_PEER;
        if (peer == NO_PEER || (shared != NO_PEER && peer != shared))
            return NO_PEER;
        shared = peer;
    }
    return shared;
}

INLINE int64_t simple_bytes(struct site *site, const struct route *route, const word *args)
{
    int64_t count = route->large ? (int64_t)ARG(COUNT) : (int)ARG(COUNT);
    word type = handle_of(ARG(TYPE));
    if (count <= 0)
        return 0;
    if (likely(type == site->type))
        return count * site->type_size;
    int64_t size = type_size(type);
    if (type_is_predefined(type)) {
        site->type = type;
        site->type_size = size;
    }
    return count * size;
}

INLINE void add_message(struct entry *entry, int64_t bytes, int to)
{
    if (bytes < 0)
        return;
    int bin = bytes ? 64 - __builtin_clzll((uint64_t)bytes) : 0;
    entry->site->record->bytes += (uint64_t)bytes;
    entry->site->record->sizes[bin < SIZE_BINS ? bin : SIZE_BINS - 1]++;
    if (to < 0)
        return;
    struct peer_record *peer = map_get(&entry->thread->peers, (uint64_t)to + 1);
    if (likely(peer) || (peer = add_peer(entry->thread, to))) {
        peer->messages++;
        peer->bytes += (uint64_t)bytes;
    }
}

/* Any call that starts or does a transfer, or that may block. `start` is as for `timed`. */
INLINE int count_found(struct entry *entry, const struct route *route, const word *args,
                       uint64_t start)
{
    enter_site(entry);
    word comm = HAS(COMM) ? handle_of(ARG(COMM)) : 0;
    int to = HAS(TO) ? peer_of(entry, route, args, TO) : NO_PEER;
    int from = HAS(FROM) ? peer_of(entry, route, args, FROM) : NO_PEER;
    int peer = HAS(REQUESTS) ? peer_of_requests(route, args) : from == NO_PEER ? to : from;
    if (route->together)
        peer = enter_collective(entry->thread, route, args);
    if (HAS(TO) && HAS(COMM)) /* a tag always follows its peer */
        count_message(entry->thread, comm, to, (int)args[route->at[TO] + 1], 0);
    int receives = HAS(FROM) && HAS(COMM) && route->arity > 4; /* MPI_Probe does not */
    int tells_source = receives && from == ANY_PEER && !HAS(NEW_REQUEST) && STATUS > 1;
    if (receives && !tells_source)
        count_message(entry->thread, comm, from, (int)args[route->at[FROM] + 1], 1);
    if (HAS(TO) && HAS(FROM)) {
        post(entry->thread, to);
        post(entry->thread, from);
    }
    int result = blocking(entry, route, args, peer, start);
    /* MPI_Waitall and MPI_Sendrecv end an exchange. The next request begins a new set. */
    if ((HAS(REQUESTS) && HAS(HOW_MANY) && route->arity == 3) || (HAS(TO) && HAS(FROM)))
        entry->thread->kept = 0;
    if (unlikely(result))
        return leave(entry, result);
    if (unlikely(tells_source)) {
        const int *source = (const int *)STATUS + abi.source_in_status; /* the tag follows it */
        from = translate_rank(entry->thread, comm, 0, source[0]);
        count_message(entry->thread, comm, from, source[1], 1);
        entry->thread->gap_messages = entry->thread->record->messages;
    }
    if (route->simple) {
        if (!(HAS(TO) && (int)ARG(TO) == abi.proc_null))
            add_message(entry, simple_bytes(entry->site, route, args), to);
    } else if (route->volume != NOTHING) {
        add_message(entry, bytes_sent(entry->thread, route->stored, args), to);
    }
    if (HAS(NEW_REQUEST))
        note_request(entry->thread, handle_at(ARG(NEW_REQUEST), 0), peer);
    return leave(entry, result);
}

INLINE int count_call(const struct route *route, const word *args, word caller)
{
    struct entry entry;
    return find_site(&entry, route, caller) ? count_found(&entry, route, args, 0)
                                            : forward(route, args);
}
