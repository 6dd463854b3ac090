/* Each probe's record is forced to the disk as it is written. Fixed: one sync, at the end.
   After https://github.com/boutproject/BOUT-dev/issues/449 */
#include <unistd.h>

#include "job.h"

int main(int argc, char **argv) {
    job_start(argc, argv);
    int n = 150000 * size;
    double *field = new_field(n);
    char path[32];
    sprintf(path, "probes%d.bin", rank);
    FILE *file = fopen(path, "w");
    while (job_goes_on()) {
        relax(field, n);
        for (int probe = 0; probe < 8; probe++) {
            fwrite(field + 100 * probe, sizeof *field, 16, file);
            if (!fixed) fflush(file), fsync(fileno(file));
        }
    }
    fflush(file), fsync(fileno(file)), fclose(file);
    MPI_Finalize();
}
