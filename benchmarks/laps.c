/* Preloaded by overhead.py. It notes the time at the end of each MPI_Allreduce, and MPI_Finalize
 * writes the notes to laps-PID. */
#include <mpi.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#define MAX_LAPS (1 << 22)

static double ends_sec[MAX_LAPS];
static size_t n_laps;

int MPI_Allreduce(const void *from, void *to, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm)
{
    int result = PMPI_Allreduce(from, to, count, type, op, comm);
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    if (comm == MPI_COMM_WORLD && n_laps < MAX_LAPS) /* hpcprof's gather has its own */
        ends_sec[n_laps++] = (double)now.tv_sec + (double)now.tv_nsec / 1e9;
    return result;
}

int MPI_Finalize(void)
{
    char name[32];
    snprintf(name, sizeof name, "laps-%d", getpid());
    FILE *file = fopen(name, "w");
    if (!file || fwrite(ends_sec, sizeof *ends_sec, n_laps, file) != n_laps || fclose(file))
        perror(name);
    return PMPI_Finalize();
}
