/* The box is cut into equal slabs, but most atoms are in the last one. Fixed: cut by atoms.
   After https://github.com/lammps/lammps/issues/3526 */
#include "job.h"

static void pair_forces(double *atoms, int n) { relax(atoms, n); }

int main(int argc, char **argv) {
    job_start(argc, argv);
    int few = 100000 * size, many = few * (2.5 + 2 * size);
    int mine = fixed ? (many + few * (ranks - 1)) / ranks : rank == ranks - 1 ? many : few;
    double *atoms = new_field(mine), ghosts[512];
    while (job_goes_on()) {
        pair_forces(atoms, mine);
        MPI_Sendrecv(atoms, 512, MPI_DOUBLE, (rank + 1) % ranks, 0, ghosts, 512, MPI_DOUBLE,
                     (rank + ranks - 1) % ranks, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    MPI_Finalize();
}
