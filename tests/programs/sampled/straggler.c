/* straggler SECONDS: the last rank also refines. All wait through a wrapper, as many codes do. */
#include <mpi.h>
#include <stdlib.h>

#include "work.h"

FUNCTION void solve(double seconds) { work(seconds); }
FUNCTION void refine(double seconds) { work(seconds); }

FUNCTION void global_sum(void)
{
    double value = 1;
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
}

FUNCTION void step(double seconds, int is_last)
{
    solve(seconds);
    MPI_Barrier(MPI_COMM_WORLD); /* so the others wait for all of refine, whatever the load */
    if (is_last)
        refine(seconds);
    global_sum();
}

FUNCTION void give_up(void) { MPI_Abort(MPI_COMM_WORLD, 3); }

int main(int count, char **words)
{
    int rank, size;
    wait_for_go();
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int i = 0; i < 4; i++)
        step(atof(words[1]) / 4, rank == size - 1);
    if (count > 2)
        give_up();
    MPI_Finalize();
}
