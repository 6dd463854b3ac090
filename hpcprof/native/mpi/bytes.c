/* How much a call sends: the size of what this rank hands to MPI, not the traffic that results.
 *
 * This is asked only after the call has succeeded, so its arguments are valid. Those that the
 * standard calls insignificant may still be garbage, and are not touched.
 */
#include "probe.h"

int64_t type_size(word type)
{
    int64_t size = 0;
    if (!type || type == abi.null_type || mpi.Type_size_x(type, &size) || size < 0)
        return 0;
    return size;
}

/* The send buffer's arguments or, with MPI_IN_PLACE, the receive buffer's. */
struct buffer {
    const struct route *route;
    const word *args;
    enum role count, counts, type, types;
};

static int64_t count_of(const struct buffer *buffer, int block)
{
    const struct route *route = buffer->route;
    const word *args = buffer->args;
    if (HAS(buffer->counts))
        return route->large ? ((const int64_t *)ARG(buffer->counts))[block]
                            : ((const int *)ARG(buffer->counts))[block];
    if (!HAS(buffer->count))
        return 1; /* an atomic operation */
    if (HAS(HOW_MANY)) /* partitions, whose count is always an MPI_Count */
        return (int)ARG(HOW_MANY) * (int64_t)ARG(buffer->count);
    return route->large ? (int64_t)ARG(buffer->count) : (int)ARG(buffer->count);
}

/* The bytes in blocks `first` to `end`, without those whose bit is set in `absent`. */
static int64_t sum_blocks(const struct buffer *buffer, int first, int end, uint64_t absent)
{
    const struct route *route = buffer->route;
    const word *args = buffer->args;
    int64_t total = 0;
    if (!HAS(buffer->counts))
        total = count_of(buffer, 0) * (end - first - __builtin_popcountll(absent));
    for (int block = first; HAS(buffer->counts) && block < end; block++) {
        int64_t count = block < 64 && absent >> block & 1 ? 0 : count_of(buffer, block);
        if (count > 0 && HAS(buffer->types))
            count *= type_size(handle_at(ARG(buffer->types), block));
        total += count;
    }
    if (total <= 0)
        return 0;
    return HAS(buffer->types) ? total : total * type_size(handle_of(ARG(buffer->type)));
}

int64_t bytes_sent(struct thread *thread, const struct route *route, const word *args)
{
    if (route->volume == NOTHING || (HAS(TO) && (int)ARG(TO) == abi.proc_null) ||
        (HAS(OP) && handle_of(ARG(OP)) == abi.no_op))
        return NO_MESSAGE;
    /* Between two groups, the root says MPI_ROOT, and the rest of its group MPI_PROC_NULL. */
    int root = HAS(ROOT) ? (int)ARG(ROOT) : 0;
    if (root == abi.proc_null || (root == abi.root && route->volume == ONCE))
        return NO_MESSAGE;

    struct buffer buffer = {route, args, COUNT, COUNTS, TYPE, TYPES};
    if (HAS(BUFFER) && ARG(BUFFER) == abi.in_place)
        buffer = (struct buffer){route, args, IN_COUNT, IN_COUNTS, IN_TYPE, IN_TYPES};
    if ((route->volume == ONCE || route->volume == BCAST) && !HAS(buffer.counts))
        return sum_blocks(&buffer, 0, 1, 0);

    word comm = handle_of(ARG(COMM));
    struct group *group = group_of(thread, comm, 0);
    if (!group)
        return NO_MESSAGE;
    switch (route->volume) {
    case ONCE: /* a gather in place: its own block */
        return sum_blocks(&buffer, group->rank, group->rank + 1, 0);
    case SCATTER:
        if (root != (group->is_inter ? abi.root : group->rank))
            return NO_MESSAGE;
        return sum_blocks(&buffer, 0, group->size, 0);
    case TO_GROUP:
        return sum_blocks(&buffer, 0, group->local_size, 0);
    case TO_NEIGHBORS: {
        int n_neighbors = count_neighbors(group, comm);
        return sum_blocks(&buffer, 0, n_neighbors, group->absent_neighbors);
    }
    default:
        return sum_blocks(&buffer, 0, group->size, 0);
    }
}
