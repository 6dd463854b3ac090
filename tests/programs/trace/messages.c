/* Three ranks pass messages in every way that MPI has. Each message holds a number of its own. That
 * number is also the size of a broadcast to nobody, just before the send and just after the
 * receive. So a trace shows the true pairs, whatever arrows are drawn.
 *
 * usage: messages [SECONDS]   does all of it once; or for that long, and then 40 times more */
#include <mpi.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct { int number, unused; } note;

static int rank, next, before, n_sent;
static MPI_Comm world;

static void show(const note *it)
{
    static char untouched[1 << 24];
    MPI_Bcast(untouched, it->number, MPI_BYTE, 0, MPI_COMM_SELF);
}

static note *fresh(void)
{
    static note notes[64];
    note *it = &notes[n_sent % 64];
    it->number = 1 + rank + 3 * n_sent++;
    show(it);
    return it;
}

static void send(int to, int tag, MPI_Comm comm)
{
    MPI_Send(fresh(), 2, MPI_INT, to, tag, comm);
}

static void receive(int from, int tag, MPI_Comm comm)
{
    note in;
    MPI_Recv(&in, 2, MPI_INT, from, tag, comm, MPI_STATUS_IGNORE);
    show(&in);
}

/* Tags, and communicators with the same members, are received in another order than sent. */
static void out_of_order(MPI_Comm one, MPI_Comm other)
{
    send(next, 1, one), send(next, 2, one), send(next, 1, other), send(next, 1, world);
    receive(before, 1, world), receive(before, 1, other);
    receive(before, 2, one), receive(before, 1, one);
}

/* Receives meet their sends in the order of posting, whichever is waited for first. */
static void waited_backwards(void)
{
    note in[3];
    MPI_Request requests[3], sent;
    MPI_Irecv(&in[0], 2, MPI_INT, MPI_ANY_SOURCE, 3, world, &requests[0]);
    MPI_Irecv(&in[1], 2, MPI_INT, before, 3, world, &requests[1]);
    MPI_Irecv(&in[2], 2, MPI_INT, before, MPI_ANY_TAG, world, &requests[2]);
    for (int i = 0; i < 3; i++) {
        MPI_Isend(fresh(), 2, MPI_INT, next, 3, world, &sent);
        MPI_Wait(&sent, MPI_STATUS_IGNORE);
    }
    for (int i = 2; i >= 0; i--)
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE), show(&in[i]);
}

/* The last rank of `comm` takes two messages from each of the others, and ends them in one way. */
static void from_anyone(MPI_Comm comm, int way)
{
    int own, size, index, flag, n_done, indices[4];
    MPI_Comm_rank(comm, &own), MPI_Comm_size(comm, &size);
    int count = own == size - 1 ? 2 * (size - 1) : 0;
    note in[4];
    MPI_Request requests[4];
    MPI_Status statuses[4];
    for (int i = 0; i < count; i++)
        MPI_Irecv(&in[i], 2, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &requests[i]);
    for (int i = 0; own != size - 1 && i < 2; i++)
        send(size - 1, 10 + i * own, comm);
    for (int left = count; left; left -= n_done) {
        n_done = 1;
        if (way == 0) {
            MPI_Waitall(n_done = count, requests, MPI_STATUSES_IGNORE);
            for (int i = 0; i < count; i++)
                indices[i] = i;
        } else if (way == 1) {
            MPI_Waitany(count, requests, indices, statuses);
        } else if (way == 2) {
            MPI_Waitsome(count, requests, &n_done, indices, MPI_STATUSES_IGNORE);
        } else {
            MPI_Testany(count, requests, &index, &flag, MPI_STATUS_IGNORE);
            n_done = flag, indices[0] = index;
            usleep(flag ? 0 : 500);
        }
        for (int i = 0; i < n_done; i++)
            show(&in[indices[i]]);
    }
    MPI_Barrier(world);
}

static void other_ways(void)
{
    note in, sent;
    MPI_Request requests[2];
    MPI_Message message;
    MPI_Irecv(&in, 2, MPI_INT, before, 4, world, &requests[0]);
    MPI_Cancel(&requests[0]);
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    MPI_Barrier(world);
    MPI_Sendrecv(fresh(), 2, MPI_INT, next, 4, &in, 2, MPI_INT, before, 4, world,
                 MPI_STATUS_IGNORE);
    show(&in);
    MPI_Send(&in, 2, MPI_INT, MPI_PROC_NULL, 4, world);

    send(next, 4, world);
    MPI_Mprobe(MPI_ANY_SOURCE, 4, world, &message, MPI_STATUS_IGNORE);
    MPI_Mrecv(&in, 2, MPI_INT, &message, MPI_STATUS_IGNORE);
    show(&in);

    MPI_Recv_init(&in, 2, MPI_INT, before, 4, world, &requests[0]);
    MPI_Send_init(&sent, 2, MPI_INT, next, 4, world, &requests[1]);
    for (int i = 0; i < 2; i++) {
        sent = *fresh();
        MPI_Startall(2, requests);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        show(&in);
    }
    MPI_Request_free(&requests[0]), MPI_Request_free(&requests[1]);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm one, other, reversed, pair, between, merged;
    MPI_Request made;
    MPI_Comm_rank(world = MPI_COMM_WORLD, &rank);
    next = (rank + 1) % 3, before = (rank + 2) % 3;
    MPI_Comm_dup(world, &one), MPI_Comm_idup(world, &other, &made);
    MPI_Wait(&made, MPI_STATUS_IGNORE);
    MPI_Comm_split(world, 0, -rank, &reversed);
    MPI_Comm_split(world, rank == 1, rank, &pair);
    MPI_Intercomm_create(pair, 0, world, rank != 1, 0, &between);
    MPI_Intercomm_merge(between, rank == 1, &merged);
    double seconds = argc > 1 ? atof(argv[1]) : 0, end = MPI_Wtime() + seconds;
    int more_rounds = seconds ? 40 : 0; /* after that time, however slow the machine is */
    for (int goes_on = 1; goes_on;) {
        out_of_order(one, other);
        MPI_Barrier(world);
        waited_backwards();
        MPI_Barrier(world);
        for (int way = 0; way < 4; way++)
            from_anyone(world, way), from_anyone(reversed, way), from_anyone(pair, way);
        other_ways();
        from_anyone(merged, 1);
        if (rank != 2) /* each is rank 0 on its own side */
            send(0, 5, between), receive(0, 5, between);
        goes_on = MPI_Wtime() < end || more_rounds-- > 0;
        MPI_Allreduce(MPI_IN_PLACE, &goes_on, 1, MPI_INT, MPI_MIN, world);
        usleep(2000);
    }
    MPI_Finalize();
    return 0;
}
