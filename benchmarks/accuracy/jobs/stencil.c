/* Healthy: even slabs, which exchange their edges while they compute. */
#include "job.h"

int main(int argc, char **argv) {
    job_start(argc, argv);
    int n = 150000 * size, edge = 2048;
    double *field = new_field(n + edge), *ghosts = new_field(edge);
    while (job_goes_on()) {
        MPI_Request requests[2];
        MPI_Status statuses[2];
        MPI_Irecv(ghosts, edge, MPI_DOUBLE, (rank + ranks - 1) % ranks, 0, MPI_COMM_WORLD, requests);
        MPI_Isend(field + n, edge, MPI_DOUBLE, (rank + 1) % ranks, 0, MPI_COMM_WORLD, requests + 1);
        relax(field, n);
        MPI_Waitall(2, requests, statuses);
    }
    MPI_Finalize();
}
