/* Each step reads its boundary values from a text file. Fixed: a binary file.
   After https://github.com/su2code/SU2/pull/379 */
#include "job.h"

static void read_boundary(const char *path, double *values, int n) {
    FILE *file = fopen(path, "r");
    if (fixed && fread(values, sizeof *values, n, file) != (size_t)n) abort();
    for (int i = 0; !fixed && i < n; i++)
        if (fscanf(file, "%lf", values + i) != 1) abort();
    fclose(file);
}

int main(int argc, char **argv) {
    job_start(argc, argv);
    int n = 600000, n_values = 40000 * size;
    double *field = new_field(n);
    char path[32];
    sprintf(path, "boundary%d.dat", rank);
    FILE *file = fopen(path, "w");
    if (fixed) fwrite(field, sizeof *field, n_values, file);
    for (int i = 0; !fixed && i < n_values; i++) fprintf(file, "%.15e\n", field[i]);
    fclose(file);
    while (job_goes_on()) {
        read_boundary(path, field, n_values);
        relax(field, n);
    }
    MPI_Finalize();
}
