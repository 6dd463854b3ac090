/* Prints the nanoseconds per call of several cheap MPI calls on one rank: the best of many short
 * bursts, which is the figure least disturbed by other processes. */
#include <mpi.h>
#include <stdio.h>
#include <time.h>

#define BURSTS 200
#define TURNS 5000 /* so that no burst escapes the cost of new memory under --trace */

static MPI_Comm comm; /* not the world, so that ranks need translating */
static double out[8], in[8];

static double now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static void clocks(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    clock_gettime(CLOCK_MONOTONIC, &now);
}

static void allreduce(void)
{
    MPI_Allreduce(out, in, 8, MPI_DOUBLE, MPI_SUM, comm);
}

static void exchange(void)
{
    MPI_Request request;
    MPI_Irecv(in, 8, MPI_DOUBLE, 0, 0, comm, &request);
    MPI_Send(out, 8, MPI_DOUBLE, 0, 0, comm);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void iprobe(void)
{
    int found;
    MPI_Iprobe(0, 0, comm, &found, MPI_STATUS_IGNORE);
}

static struct {
    const char *name;
    void (*turn)(void);
    int calls;
    double best_ns;
} cases[] = {
    {"clocks", clocks, 1, 1e18},
    {"Allreduce", allreduce, 1, 1e18},
    {"Irecv,Send,Wait", exchange, 3, 1e18},
    {"Iprobe", iprobe, 1, 1e18},
};

int main(int argc, char **argv)
{
    const int n_cases = sizeof cases / sizeof *cases;
    MPI_Init(&argc, &argv);
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    /* In turn, so that a disturbed stretch of time cannot cover all of one case's bursts. */
    for (int burst = 0; burst < BURSTS * n_cases; burst++) {
        int which = burst % n_cases;
        double began = now_ns();
        for (int i = 0; i < TURNS; i++)
            cases[which].turn();
        double each_ns = (now_ns() - began) / TURNS / cases[which].calls;
        if (each_ns < cases[which].best_ns)
            cases[which].best_ns = each_ns;
    }
    for (int which = 0; which < n_cases; which++)
        printf("measured %s %f\n", cases[which].name, cases[which].best_ns);
    MPI_Comm_free(&comm);
    MPI_Finalize();
    return 0;
}
