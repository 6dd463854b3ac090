/* Who is meant: ranks of communicators and windows as world ranks, and persistent requests. */
#include "probe.h"

int world_rank, world_size;
uint32_t *message_counts;

/* What is known of a communicator hangs on it as an attribute, so MPI says when it is freed. That
 * starts a new generation, in which threads look again: the handle may now mean another one. */
uint64_t group_generation = 1;
static int keys[2], has_key[2]; /* for communicators, and for windows */
static struct group world, alone;
static pthread_mutex_t groups_lock = PTHREAD_MUTEX_INITIALIZER;

#define MAX_TALLIES 4096
static struct map tallies;
static struct tally unknown_tally = {.next_meeting = UINT64_MAX};

static struct map persistents;
static pthread_mutex_t persistents_lock = PTHREAD_MUTEX_INITIALIZER;

void start_peers(void)
{
    mpi.Comm_rank(abi.world, &world_rank);
    mpi.Comm_size(abi.world, &world_size);
    world = (struct group){.size = world_size, .local_size = world_size, .rank = world_rank};
    world.name = name_of_communicator(abi.world);
    static uint32_t *kept; /* for good, as a thread may still count in them once they are unsure */
    message_counts = kept = kept ? kept : calloc((size_t)world_size, sizeof *kept);
    alone = (struct group){.size = 1, .local_size = 1, .name = name_of_communicator(abi.self)};
}

void stop_peers(void)
{
    if (has_key[0])
        mpi.Comm_free_keyval(&keys[0]);
    if (has_key[1])
        mpi.Win_free_keyval(&keys[1]);
    has_key[0] = has_key[1] = 0;
}

static int never_copy(word handle, int key, void *state, void *value, void *copy, int *copied)
{
    (void)handle, (void)key, (void)state, (void)value, (void)copy;
    return *copied = 0;
}

static int forget_group(word handle, int key, void *group, void *state)
{
    (void)handle, (void)key, (void)state;
    __atomic_add_fetch(&group_generation, 1, __ATOMIC_RELEASE);
    free(group);
    return 0;
}

/* The ranks that can be sent to, as an MPI group. The caller frees it. */
static int get_members(word handle, int is_window, int is_inter, word *members)
{
    *members = 0; /* an MPICH handle fills only half */
    return (is_window ? mpi.Win_get_group : is_inter ? mpi.Comm_remote_group : mpi.Comm_group)(
        handle, members);
}

static struct group *describe_group(word handle, int is_window)
{
    struct group head = {.n_neighbors = -1, .name = is_window ? 0 : name_of_communicator(handle)};
    word members;
    if (!is_window &&
        (mpi.Comm_test_inter(handle, &head.is_inter) || mpi.Comm_rank(handle, &head.rank) ||
         mpi.Comm_size(handle, &head.local_size)))
        return NULL;
    if (get_members(handle, is_window, head.is_inter, &members))
        return NULL;
    mpi.Group_size(members, &head.size);
    mpi.Group_free(&members);
    struct group *group = calloc(1, sizeof head + (size_t)head.size * sizeof(int));
    if (group)
        *group = head;
    return group;
}

static struct group *attached_group(word handle, int is_window)
{
    int *key = &keys[is_window], found = 0;
    struct group *group = NULL;
    if (!has_key[is_window]) {
        if ((is_window ? mpi.Win_create_keyval : mpi.Comm_create_keyval)(never_copy, forget_group,
                                                                         key, NULL))
            return NULL;
        has_key[is_window] = 1;
    }
    if ((is_window ? mpi.Win_get_attr : mpi.Comm_get_attr)(handle, *key, &group, &found))
        return NULL;
    if (found)
        return group;
    group = describe_group(handle, is_window);
    if (group && (is_window ? mpi.Win_set_attr : mpi.Comm_set_attr)(handle, *key, group)) {
        free(group);
        return NULL;
    }
    return group;
}

/* MPICH's handles are ints, so a compiler lets a tag pass for one. Their top bits give the kind. */
static int may_be_valid(word handle, int is_window)
{
    word null = is_window ? abi.null_window : abi.null_comm;
    if (abi.wide_handles)
        return handle && handle != null;
    return handle >> 30 && (handle & 0x3c000000) == null;
}

/* None for a bad handle: the error is for the program's own call to raise. */
struct group *group_of(struct thread *thread, word handle, int is_window)
{
    struct known_group *known = place_of_group(thread, handle);
    if (likely(is_known(known, handle)))
        return known->group;
    uint64_t present = LOAD(group_generation);
    if (!may_be_valid(handle, is_window))
        return NULL;
    struct group *group = handle == abi.world ? &world : handle == abi.self ? &alone : NULL;
    if (!group) {
        pthread_mutex_lock(&groups_lock);
        group = attached_group(handle, is_window);
        pthread_mutex_unlock(&groups_lock);
    }
    int is_predefined = group == &world || group == &alone;
    if (group)
        *known = (struct known_group){handle, present, group, is_predefined ? 0 : group->size,
                                      (uint32_t)(group->name >> 32)};
    return group;
}

/* One rank at a time, as it is needed: translating a whole group can take quadratic time. */
static int ask_world_rank(word handle, int is_window, int is_inter, int rank)
{
    word members, everyone;
    int found = NO_PEER;
    if (get_members(handle, is_window, is_inter, &members))
        return NO_PEER;
    if (!get_members(abi.world, 0, 0, &everyone)) {
        mpi.Group_translate_ranks(members, 1, &rank, everyone, &found);
        mpi.Group_free(&everyone);
    }
    mpi.Group_free(&members);
    return found < 0 ? NO_PEER : found; /* a spawned process is in another world */
}

int translate_rank(struct thread *thread, word handle, int is_window, int rank)
{
    if (rank < 0)
        return rank == abi.any_source ? ANY_PEER : NO_PEER;
    struct group *group = group_of(thread, handle, is_window);
    if (!group || rank >= group->size)
        return NO_PEER;
    if (group == &world || group == &alone)
        return group == &world ? rank : world_rank;
    int *known = &group->world_ranks[rank]; /* threads that race here store the same value */
    if (unlikely(!*known))
        *known = ask_world_rank(handle, is_window, group->is_inter, rank) + 2;
    return *known - 2;
}

/* Four members tell groups apart well enough. All of them could take quadratic time. */
static uint64_t identify(struct thread *thread, word handle, int is_window, int size)
{
    int some[] = {0, 1 % size, size / 2, size - 1};
    for (size_t i = 0; i < COUNT_OF(some); i++)
        if ((some[i] = translate_rank(thread, handle, is_window, some[i])) < 0)
            return 0;
    return (uint64_t)size << 32 | hash_bytes(some, sizeof some, 0);
}

struct tally *find_tally(struct thread *thread, word handle, int is_window)
{
    struct group *group = group_of(thread, handle, is_window);
    if (!group || group->tally)
        return group ? group->tally : &unknown_tally;
    uint64_t id = group->is_inter ? 0 : identify(thread, handle, is_window, group->size);
    pthread_mutex_lock(&groups_lock);
    struct tally *tally = id ? map_get(&tallies, id) : NULL;
    if (id && !tally && tallies.used < MAX_TALLIES && (tally = calloc(1, sizeof *tally))) {
        tally->id = id;
        if (!map_put(&tallies, id, tally)) {
            free(tally);
            tally = NULL;
        }
    }
    pthread_mutex_unlock(&groups_lock);
    return group->tally = tally ? tally : &unknown_tally;
}

/* Ask only after a neighbour collective has succeeded, so that there is a topology. */
int count_neighbors(struct group *group, word comm)
{
    if (group->n_neighbors >= 0)
        return group->n_neighbors;
    int topology = 0, count = 0, unused;
    mpi.Topo_test(comm, &topology);
    if (topology == abi.cart) {
        mpi.Cartdim_get(comm, &count);
        for (int axis = 0; axis < count && axis < 32; axis++) {
            int below, above;
            mpi.Cart_shift(comm, axis, 1, &below, &above);
            uint64_t absent = (below == abi.proc_null) | (above == abi.proc_null) << 1;
            group->absent_neighbors |= absent << 2 * axis;
        }
        count *= 2;
    } else if (topology == abi.graph) {
        mpi.Graph_neighbors_count(comm, group->rank, &count);
    } else {
        mpi.Dist_graph_neighbors_count(comm, &unused, &count, &unused);
    }
    return group->n_neighbors = count;
}

/* MPI uses handles again, so the map grows only with the requests that exist at once. */
void keep_persistent(word request, struct persistent what)
{
    int is_blank = what.bytes == NO_MESSAGE && what.waits_for == NO_PEER;
    pthread_mutex_lock(&persistents_lock);
    struct persistent *kept = map_get(&persistents, request);
    if (!kept && !is_blank && (kept = malloc(sizeof *kept)) &&
        !map_put(&persistents, request, kept)) {
        free(kept);
        kept = NULL;
    }
    if (kept)
        *kept = what;
    pthread_mutex_unlock(&persistents_lock);
}

struct persistent find_persistent(word request)
{
    pthread_mutex_lock(&persistents_lock);
    const struct persistent *kept = map_get(&persistents, request);
    struct persistent what = kept ? *kept : NOT_PERSISTENT;
    pthread_mutex_unlock(&persistents_lock);
    return what;
}
