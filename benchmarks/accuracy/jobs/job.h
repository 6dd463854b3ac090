/* What the C jobs share: their arguments, some arithmetic, and a loop that ends after a set time. */
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

static int rank, ranks, fixed, step = -1;
static double seconds, size, noise, started;

static inline void job_start(int argc, char **argv) {
    int level;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    fixed = atoi(argv[1]), seconds = atof(argv[2]), size = atof(argv[3]), noise = atof(argv[4]);
    srand48(atoi(argv[5]) + rank);
}

/* All ranks meet here once a step, as they would to agree on the time step. */
static inline int job_goes_on(void) {
    if (++step == 0) MPI_Barrier(MPI_COMM_WORLD), started = MPI_Wtime();
    double spent = MPI_Wtime() - started;
    MPI_Allreduce(MPI_IN_PLACE, &spent, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    if (spent < seconds) return 1;
    if (rank == 0) printf("steps %d in %f\n", step, MPI_Wtime() - started);
    return 0;
}

static inline double *new_field(int n) {
    double *x = malloc(n * sizeof *x);
    for (int i = 0; i < n; i++) x[i] = drand48();
    return x;
}

/* Updates n cells, or a few less: that is the noise. */
static inline void relax(double *x, int n) {
    n *= 1 - noise * drand48();
    for (int i = 0; i < n; i++) x[i] = 0.5 + 0.4 * sin(x[i] + 1e-6 * i);
}
