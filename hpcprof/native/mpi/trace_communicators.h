/* A name for each communicator, alike on all its members. Part of trace.c.
 *
 * Its members alone do not tell it: a duplicate has the same ones, and its own order of messages.
 * So one that is made from another is named as that one's nth child. One that only its own members
 * make is named as the nth with those members.
 */
#pragma once

#include <sched.h>

#define THREAD_MULTIPLE 3 /* in both families */

struct lineage {
    uint64_t name; /* 0: not known */
    uint64_t n_children;
};

static struct map by_handle, by_members;
static int is_locked; /* for these, and for what trace_messages.h keeps */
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

/* Never 0. */
INLINE uint64_t stir(uint64_t hash, uint64_t value)
{
    hash = (hash ^ hash >> 29) * 0x9e3779b97f4a7c15u + value;
    return (hash ^ hash >> 32) * 0xbf58476d1ce4e5b9u | 1;
}

/* Under the lock. None if memory has run out. */
static struct lineage *lineage_of(struct map *map, uint64_t key)
{
    struct lineage *found = map_get(map, key);
    if (!found && (found = calloc(1, sizeof *found)) && !map_put(map, key, found)) {
        free(found);
        return NULL;
    }
    return found;
}

static void set_name(word comm, uint64_t name)
{
    lock();
    struct lineage *lineage = comm && comm != abi.null_comm ? lineage_of(&by_handle, comm) : NULL;
    if (lineage)
        *lineage = (struct lineage){name, 0};
    unlock();
}

/* A script may run several MPI programs, one after another. Each has a world of its own. */
static void start_communicators(void)
{
    int (*query_thread)(int *) = find_symbol("PMPI_Query_thread"), level;
    has_threads = !query_thread || query_thread(&level) || level >= THREAD_MULTIPLE;
    uint64_t alone = stir(trace->token, (uint64_t)getpid());
    uint64_t world = world_size > 1 ? __atomic_add_fetch(&trace->n_worlds, 1, __ATOMIC_RELAXED) : 0;
    set_name(abi.world, stir(world ? world : alone, 0));
    set_name(abi.self, stir(alone, 1));
}

static __attribute__((noinline)) uint64_t look_name_up(word comm)
{
    lock();
    const struct lineage *lineage = map_get(&by_handle, comm);
    uint64_t name = lineage ? lineage->name : 0;
    unlock();
    return name;
}

INLINE uint64_t name_of_communicator(struct group *group, word comm)
{
    return likely(group->trace_name) ? group->trace_name : (group->trace_name = look_name_up(comm));
}

/* The parts of a split share a name. No rank is in two of them, so no channel is. */
static void name_child(word parent, word child)
{
    lock();
    struct lineage *lineage = map_get(&by_handle, parent);
    uint64_t name = lineage && lineage->name ? stir(lineage->name, ++lineage->n_children) : 0;
    unlock();
    set_name(child, name);
}

/* 0 if they cannot be told, or are not all of this world. */
static uint64_t hash_members(int (*get_group)(word, word *), word comm)
{
    word members = 0, everyone = 0; /* an MPICH handle fills only half */
    if (get_group(comm, &members))
        return 0;
    int size = 0;
    mpi.Group_size(members, &size);
    int *ranks = calloc(2 * (size_t)size, sizeof *ranks);
    uint64_t hash = ranks && !mpi.Comm_group(abi.world, &everyone);
    if (hash) {
        for (int i = 0; i < size; i++)
            ranks[i] = i;
        hash = !mpi.Group_translate_ranks(members, size, ranks, everyone, ranks + size);
        for (int i = size; hash && i < 2 * size; i++)
            hash = ranks[i] < 0 ? 0 : stir(hash, (uint64_t)ranks[i]);
        mpi.Group_free(&everyone);
    }
    mpi.Group_free(&members);
    free(ranks);
    return hash;
}

static void name_by_members(word comm)
{
    int is_inter = 0;
    if (!comm || comm == abi.null_comm || mpi.Comm_test_inter(comm, &is_inter))
        return;
    uint64_t own = hash_members(mpi.Comm_group, comm), world = look_name_up(abi.world);
    uint64_t other = is_inter ? hash_members(mpi.Comm_remote_group, comm) : 1;
    uint64_t key = stir(world, own + other); /* the same from either side */
    lock();
    struct lineage *alike = own && other ? lineage_of(&by_members, key) : NULL;
    uint64_t name = alike ? stir(key, ++alike->n_children) : 0;
    unlock();
    set_name(comm, name);
}
