/* A histogram is summed with one call for each bin. Fixed: one call for all.
   After https://github.com/CmPA/iPic3D/issues/62 */
#include "job.h"

static void sum_bins(long *bins, int n) {
    for (int i = 0; i < n; i += fixed ? n : 1)
        MPI_Allreduce(MPI_IN_PLACE, bins + i, fixed ? n : 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
}

int main(int argc, char **argv) {
    job_start(argc, argv);
    int n = 200000, n_bins = 4000 * size;
    double *speeds = new_field(n);
    while (job_goes_on()) {
        long *bins = calloc(n_bins, sizeof *bins);
        relax(speeds, n);
        for (int i = 0; i < n; i += 8) bins[(int)(speeds[i] * n_bins)]++;
        sum_bins(bins, n_bins);
        free(bins);
    }
    MPI_Finalize();
}
