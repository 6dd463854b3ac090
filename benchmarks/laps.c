/* Preloaded by overhead.py. At the end of each MPI_Allreduce it notes the time, and how often this
 * thread has lost its core so far. MPI_Finalize writes the notes to laps-RANK. */
#define _GNU_SOURCE
#include <mpi.h>
#include <stdio.h>
#include <sys/resource.h>
#include <time.h>

#define MAX_LAPS (1 << 22)

static struct {
    double at_sec, switches;
} laps[MAX_LAPS];
static size_t n_laps;

int MPI_Allreduce(const void *from, void *to, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm)
{
    int result = PMPI_Allreduce(from, to, count, type, op, comm);
    struct timespec now;
    struct rusage used;
    clock_gettime(CLOCK_MONOTONIC, &now);
    getrusage(RUSAGE_THREAD, &used);
    if (n_laps < MAX_LAPS) {
        laps[n_laps].at_sec = (double)now.tv_sec + (double)now.tv_nsec / 1e9;
        laps[n_laps++].switches = (double)(used.ru_nivcsw + used.ru_nvcsw);
    }
    return result;
}

int MPI_Finalize(void)
{
    int rank;
    char name[32];
    PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
    snprintf(name, sizeof name, "laps-%d", rank);
    FILE *file = fopen(name, "w");
    if (!file || fwrite(laps, sizeof *laps, n_laps, file) != n_laps || fclose(file))
        perror(name);
    return PMPI_Finalize();
}
