/* MPI with OpenMP. Open MPI binds a lone rank, and so all of its threads, to one core.
   Fixed: --bind-to none. After https://github.com/open-mpi/ompi/issues/13009 */
#include "job.h"

int main(int argc, char **argv) {
    job_start(argc, argv);
    int n = 4000000 * size;
    double *field = new_field(n);
    while (job_goes_on()) {
        int active = n * (1 - noise * drand48());
#pragma omp parallel for
        for (int i = 0; i < active; i++) field[i] = 0.5 + 0.4 * sin(field[i] + 1e-6 * i);
    }
    MPI_Finalize();
}
