/* ends_badly HOW: the last rank complains, and then goes on to "abort", "crash", "exit", "sleep"
   or "deadlock". The others wait for it. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "work.h"

FUNCTION void fetch_halo(int peer)
{
    int value;
    MPI_Recv(&value, 1, MPI_INT, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

FUNCTION void check_mesh(const char *how)
{
    fprintf(stderr, "cell 7 is <b>inside out</b> \033[2J\xff\n");
    work(0.1);
    if (!strcmp(how, "abort"))
        MPI_Abort(MPI_COMM_WORLD, 3);
    if (!strcmp(how, "crash"))
        *(volatile int *)0 = 0;
    if (!strcmp(how, "exit"))
        exit(4);
    if (!strcmp(how, "sleep"))
        pause();
    fetch_halo(0);
}

int main(int count, char **words)
{
    int rank, size;
    wait_for_go();
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (rank == size - 1)
        check_mesh(words[1]);
    else
        fetch_halo(size - 1);
    MPI_Finalize();
}
