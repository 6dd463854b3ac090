/* Usage: patterns PATTERN STEPS. Ranks that wait for one another in known ways. */
#include <fcntl.h>
#include <mpi.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define KEEP __attribute__((noinline, noclone))
#define LARGE (8 << 20)

static int rank, size, token, received[2];
static volatile double sink;

static inline __attribute__((always_inline)) void spin(double sec)
{
    for (double end = MPI_Wtime() + sec; MPI_Wtime() < end;)
        for (int i = 0; i < 2000; i++)
            sink += i;
}

KEEP static void advance(void) { spin(0.003); }
KEEP static void refine(void) { spin(0.03); }

/* Sleeping leaves the cores to the others, so that four ranks keep their pace on two. */
KEEP static void stage(int ms)
{
    usleep(1000 * (unsigned)ms);
    sink++;
}

static void receive_gently(int from)
{
    MPI_Request request;
    MPI_Irecv(&token, 1, MPI_INT, from, 0, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm world = MPI_COMM_WORLD, half;
    MPI_Comm_rank(world, &rank);
    MPI_Comm_size(world, &size);
    MPI_Comm_split(world, rank % 2, rank, &half);
    int next = (rank + 1) % size, before = (rank + size - 1) % size, done;
    char *out = calloc(LARGE, 1), *in = calloc(LARGE, 1);
    MPI_Request requests[4];
#define IS(pattern) !strcmp(argv[1], pattern)
    for (int step = 0; step < atoi(argv[2]); step++) {
        if (IS("moving")) {
            advance();
            if (step % size == rank)
                refine();
            MPI_Allreduce(MPI_IN_PLACE, &token, 1, MPI_INT, MPI_SUM, world);
        } else if (IS("large")) {
            MPI_Sendrecv(out, LARGE, MPI_CHAR, next, 0, in, LARGE, MPI_CHAR, before, 0, world,
                         MPI_STATUS_IGNORE);
        } else if (IS("pipeline")) {
            if (rank)
                receive_gently(before);
            stage(rank ? 8 : 30);
            if (next)
                MPI_Send(&token, 1, MPI_INT, next, 0, world);
        } else if (IS("halo")) { /* rank 1 is slow */
            stage(rank == 1 ? 30 : 3);
            for (int side = 0; side < 2; side++) {
                int peer = side ? next : before;
                MPI_Irecv(&received[side], 1, MPI_INT, peer, 0, world, &requests[side]);
                MPI_Isend(&token, 1, MPI_INT, peer, 0, world, &requests[2 + side]);
            }
            MPI_Status statuses[4];
            MPI_Waitall(4, requests, statuses);
        } else if (IS("halves")) { /* rank 3 is slow, and so only rank 1 waits */
            stage(rank == 3 ? 30 : rank == 1 ? 3 : 28);
            MPI_Barrier(half);
        } else if (IS("late-receiver") && rank < 2) {
            stage(rank ? 30 : 3);
            if (rank)
                receive_gently(0);
            else
                MPI_Ssend(&token, 1, MPI_INT, 1, 0, world);
        } else if (IS("polling")) { /* rank 0 is slow */
            stage(rank ? 3 : 30);
            MPI_Ibarrier(world, requests);
            for (done = 0; !done;)
                MPI_Test(requests, &done, MPI_STATUS_IGNORE);
        } else if (IS("hidden")) { /* rank 1 waits for rank 0 in two ways that are easily missed */
            MPI_Comm twin;
            MPI_Comm_dup(world, &twin);
            if (rank) { /* the message that comes first has the same tag, but is another one */
                MPI_Recv(&token, 1, MPI_INT, 0, 0, twin, MPI_STATUS_IGNORE);
                MPI_Recv(&token, 1, MPI_INT, 0, 0, world, MPI_STATUS_IGNORE);
            } else {
                MPI_Isend(&token, 1, MPI_INT, 1, 0, world, requests);
                stage(1000);
                MPI_Send(&token, 1, MPI_INT, 1, 0, twin);
                MPI_Wait(requests, MPI_STATUS_IGNORE);
            }
            MPI_Barrier_init(twin, MPI_INFO_NULL, requests);
            stage(rank ? 0 : 1000);
            MPI_Start(requests);
            MPI_Wait(requests, MPI_STATUS_IGNORE);
            MPI_Request_free(requests);
            MPI_Comm_free(&twin);
        } else if (IS("file")) { /* rank 0 writes */
            int fd = rank ? -1 : open("checkpoint.dat", O_WRONLY | O_CREAT | O_TRUNC, 0600);
            if (!rank && (write(fd, out, LARGE) != LARGE || close(fd)))
                return 1;
            MPI_Barrier(world);
        }
    }
    free(in), free(out);
    return MPI_Finalize();
}
