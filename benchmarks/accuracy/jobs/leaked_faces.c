/* Each exchange makes a datatype and a buffer, and nothing frees them. Fixed: both are freed.
   After https://github.com/lattice/quda/pull/320 */
#include "job.h"

static void exchange_faces(double *field, int n) {
    MPI_Datatype face;
    MPI_Type_contiguous(n, MPI_DOUBLE, &face);
    MPI_Type_commit(&face);
    double *ghosts = malloc(n * sizeof *ghosts);
    MPI_Sendrecv(field, 1, face, (rank + 1) % ranks, 0, ghosts, 1, face, (rank + ranks - 1) % ranks,
                 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (fixed) MPI_Type_free(&face), free(ghosts);
}

int main(int argc, char **argv) {
    job_start(argc, argv);
    int n = 500000 * size;
    double *field = new_field(n);
    while (job_goes_on()) {
        relax(field, n);
        exchange_faces(field, n / 10);
    }
    MPI_Finalize();
}
