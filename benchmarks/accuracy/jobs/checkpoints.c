/* Healthy: a line of log each step, and a checkpoint through MPI-IO now and then. */
#include "job.h"

int main(int argc, char **argv) {
    job_start(argc, argv);
    int n = 500000 * size;
    double *field = new_field(n);
    FILE *log = rank ? NULL : fopen("log", "w");
    while (job_goes_on()) {
        relax(field, n);
        if (log) fprintf(log, "%d %g\n", step, field[0]), fflush(log);
        if (step % 60 != 59) continue;
        MPI_File file;
        MPI_File_open(MPI_COMM_WORLD, "restart", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL,
                      &file);
        MPI_File_write_at_all(file, 8L * n * rank, field, n, MPI_DOUBLE, MPI_STATUS_IGNORE);
        MPI_File_close(&file);
    }
    MPI_Finalize();
}
