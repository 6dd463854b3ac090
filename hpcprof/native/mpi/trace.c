/* MPI calls under --trace: what each one does, and the code that records it. */
#include "trace.h"

#include "../core/trace.h"

#include "trace_calls.h"

#define THREAD_MULTIPLE 3 /* in both families */

int is_tracing;

static const char *const takers[] = {
    /* A matched probe takes its message, and is where the receiver waits. */
    [EXCHANGE] = " Send Bsend Rsend Ssend Isend Ibsend Irsend Issend Recv Irecv Mprobe Improbe"
                 " Sendrecv Isendrecv Sendrecv_replace Isendrecv_replace ",
    [PREPARE] = " Send_init Bsend_init Rsend_init Ssend_init Recv_init ",
    [START] = " Start Startall ",
    [ALL_DONE] = " Wait Waitall Test Testall ",
    [ANY_DONE] = " Waitany Testany ",
    [SOME_DONE] = " Waitsome Testsome ",
    [CANCEL] = " Cancel ",
    [FREE] = " Request_free ",
};

/* The commonest calls get their own copy of the code, as in calls.c. */
#define OWN_COPY(name, volume, roles, action)                                                      \
    static int trace_##name(const struct route *stored, const word *args, word caller)             \
    {                                                                                              \
        struct route known = route_of(stored->call, 0, volume, roles);                             \
        known.stored = stored, known.next = stored->next, known.large = stored->large;             \
        return record_call(NULL, &known, args, caller, action);                                    \
    }
#define OWN_COPIES(x)                                                                              \
    x(Send, ONCE, "-ntp-c", EXCHANGE) x(Isend, ONCE, "-ntp-cq", EXCHANGE)                          \
    x(Recv, NOTHING, "---f-c-", EXCHANGE) x(Irecv, NOTHING, "---f-cq", EXCHANGE)                   \
    x(Wait, NOTHING, "Q-", ALL_DONE) x(Waitall, NOTHING, "kQ-", ALL_DONE)
#ifdef __SANITIZE_ADDRESS__ /* the copies would be slow to compile */
#undef OWN_COPIES
#define OWN_COPIES(x)
#endif
OWN_COPIES(OWN_COPY)

static kind *own_copies[COUNT_OF(known_calls)];

#define TAKE_OWN_COPY(its_name, volume, its_roles, action)                                         \
    if (!strcmp(calls[call].name, #its_name) && !strcmp(calls[call].roles, its_roles))             \
        own_copies[call] = trace_##its_name;

void start_trace(void)
{
    if (!trace_open() || (int)trace->header.cycles != use_cycles)
        return;
    for (size_t call = 0; call < n_calls; call++) {
        char name[64];
        snprintf(name, sizeof name, " %s ", calls[call].name);
        for (size_t action = NONE + 1; action < COUNT_OF(takers); action++)
            if (strstr(takers[action], name))
                known_calls[call].action = (uint8_t)action;
        OWN_COPIES(TAKE_OWN_COPY)
    }
    test_cancelled = find_symbol("PMPI_Test_cancelled");
    int (*query_thread)(int *) = find_symbol("PMPI_Query_thread"), level, size = 1;
    has_threads = !query_thread || query_thread(&level) || level >= THREAD_MULTIPLE;
    /* A script may run several MPI programs, one after another. Each has a world of its own. */
    uint64_t alone = stir(trace->token, (uint64_t)getpid());
    mpi.Comm_size(abi.world, &size);
    name_world(size > 1 ? __atomic_add_fetch(&trace->n_worlds, 1, __ATOMIC_RELAXED) : alone, alone);
    is_tracing = 1;
}

static __attribute__((noinline)) int trace_any(kind *count, const struct route *route,
                                               const word *args, word caller)
{
    if (!count)
        __builtin_unreachable();
    return record_call(count, route, args, caller, known_calls[route->call].action);
}

int trace_call(kind *count, const struct route *route, const word *args, word caller)
{
    kind *own = own_copies[route->call];
    return own ? own(route, args, caller) : trace_any(count, route, args, caller);
}
