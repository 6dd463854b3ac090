/* A PMPI tracer that shares no code with hpcprof. It writes every call that LAMMPS makes often to
 * $TRACE_DIRECTORY/RANK, as "start end what peer tag request". All ranks must be on one node. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define MOST 4000000

static struct event {
    double start, end;
    const char *what;
    int peer, tag;
    long request;
} events[MOST];
static int n_events;

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void note(double start, const char *what, int peer, int tag, long request)
{
    if (n_events == MOST)
        abort();
    events[n_events++] = (struct event){start, now(), what, peer, tag, request};
}

static void join_last_two(void) { events[n_events - 1].end = events[n_events - 2].end; }

#define TRACED(name, parameters, arguments, notes)                                                 \
    int MPI_##name parameters                                                                      \
    {                                                                                              \
        double start = now();                                                                      \
        int result = PMPI_##name arguments;                                                        \
        notes;                                                                                     \
        return result;                                                                             \
    }
typedef MPI_Datatype Type;
typedef MPI_Comm Comm;

TRACED(Send, (const void *b, int n, Type t, int p, int g, Comm c), (b, n, t, p, g, c),
       note(start, "send", p, g, 0))
TRACED(Irecv, (void *b, int n, Type t, int p, int g, Comm c, MPI_Request *r), (b, n, t, p, g, c, r),
       note(start, "irecv", p, g, (long)*r))
TRACED(Sendrecv,
       (const void *b, int n, Type t, int p, int g, void *B, int N, Type T, int P, int G, Comm c,
        MPI_Status *s),
       (b, n, t, p, g, B, N, T, P, G, c, s),
       (note(start, "send", p, g, 0), note(start, "recv", P, G, 0), join_last_two()))
TRACED(Allreduce, (const void *b, void *B, int n, Type t, MPI_Op o, Comm c), (b, B, n, t, o, c),
       note(start, "all", -1, 0, 0))
TRACED(Barrier, (Comm c), (c), note(start, "all", -1, 0, 0))
TRACED(Bcast, (void *b, int n, Type t, int p, Comm c), (b, n, t, p, c), note(start, "all", p, 0, 0))

int MPI_Wait(MPI_Request *request, MPI_Status *status)
{
    double start = now();
    long handle = (long)*request;
    int result = PMPI_Wait(request, status);
    note(start, "wait", -1, 0, handle);
    return result;
}

int MPI_Finalize(void)
{
    int rank;
    char path[4096];
    PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
    snprintf(path, sizeof path, "%s/%d", getenv("TRACE_DIRECTORY"), rank);
    FILE *file = fopen(path, "w");
    for (struct event *e = events; e < events + n_events; e++)
        fprintf(file, "%.9f %.9f %s %d %d %ld\n", e->start, e->end, e->what, e->peer, e->tag,
                e->request);
    fclose(file);
    return PMPI_Finalize();
}
