/* A name for each communicator, alike on all its members.
 *
 * Its members alone do not tell it: a duplicate has the same ones, and its own order of messages.
 * So one that is made from another is named as that one's nth child. One that only its own members
 * make is named as the nth with those members.
 */
#include "count.h"
#include "trace.h"

struct lineage {
    uint64_t name; /* 0: not known */
    uint64_t n_children;
};

static struct map by_handle, by_members;
static pthread_mutex_t names_lock = PTHREAD_MUTEX_INITIALIZER;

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
    pthread_mutex_lock(&names_lock);
    struct lineage *lineage = comm && comm != abi.null_comm ? lineage_of(&by_handle, comm) : NULL;
    if (lineage)
        *lineage = (struct lineage){name, 0};
    pthread_mutex_unlock(&names_lock);
}

/* `world` is alike on all its ranks. `alone` is this process's own. */
void name_world(uint64_t world, uint64_t alone)
{
    set_name(abi.world, stir(world, 0));
    set_name(abi.self, stir(alone, 1));
}

uint64_t name_of_communicator(word comm)
{
    pthread_mutex_lock(&names_lock);
    const struct lineage *lineage = map_get(&by_handle, comm);
    uint64_t name = lineage ? lineage->name : 0;
    pthread_mutex_unlock(&names_lock);
    return name;
}

/* The parts of a split share a name. No rank is in two of them, so no channel is. */
static void name_child(word parent, word child)
{
    pthread_mutex_lock(&names_lock);
    struct lineage *lineage = map_get(&by_handle, parent);
    uint64_t name = lineage && lineage->name ? stir(lineage->name, ++lineage->n_children) : 0;
    pthread_mutex_unlock(&names_lock);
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

/* This can take quadratic time, so only a trace asks for it. */
static void name_by_members(word comm)
{
    int is_inter = 0;
    if (!comm || comm == abi.null_comm || mpi.Comm_test_inter(comm, &is_inter))
        return;
    uint64_t own = hash_members(mpi.Comm_group, comm), world = name_of_communicator(abi.world);
    uint64_t other = is_inter ? hash_members(mpi.Comm_remote_group, comm) : 1;
    uint64_t key = stir(world, own + other); /* the same from either side */
    pthread_mutex_lock(&names_lock);
    struct lineage *alike = own && other ? lineage_of(&by_members, key) : NULL;
    uint64_t name = alike ? stir(key, ++alike->n_children) : 0;
    pthread_mutex_unlock(&names_lock);
    set_name(comm, name);
}

/* The communicator that the call has made, or 0. It is the last argument but for a request. */
static word make(const struct route *route, const word *args, word caller, int *result)
{
    struct entry entry;
    int is_counted = find_site(&entry, route, caller);
    *result = on_call(route, args, caller);
    return is_counted && !*result ? handle_at(args[route->arity - 1 - HAS(NEW_REQUEST)], 0) : 0;
}

int on_make_child(const struct route *route, const word *args, word caller)
{
    int result;
    word made = make(route, args, caller, &result);
    if (made)
        name_child(handle_of(args[0]), made);
    return result;
}

int on_make_anew(const struct route *route, const word *args, word caller)
{
    int result;
    word made = make(route, args, caller, &result);
    if (is_tracing)
        name_by_members(made);
    return result;
}

/* MPI may give the handle to another communicator. */
int on_unmake(const struct route *route, const word *args, word caller)
{
    if (args[0] && LOAD(counting))
        set_name(handle_at(args[0], 0), 0);
    return on_call(route, args, caller);
}
