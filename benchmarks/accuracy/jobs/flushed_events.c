/* An event file is flushed after each record. Fixed: it is left to its buffer.
   After https://github.com/TeamHG-Memex/tensorboard_logger/issues/4 */
#include "job.h"

int main(int argc, char **argv) {
    job_start(argc, argv);
    int n = 300000, n_events = 6000 * size;
    double *field = new_field(n);
    char path[32];
    sprintf(path, "events%d.bin", rank);
    FILE *file = fopen(path, "w");
    while (job_goes_on()) {
        relax(field, n);
        for (int i = 0; i < n_events; i++) {
            fwrite(field + i, sizeof *field, 1, file);
            if (!fixed) fflush(file);
        }
    }
    fclose(file);
    MPI_Finalize();
}
