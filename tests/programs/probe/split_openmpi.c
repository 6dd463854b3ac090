/* A stand-in for the libraries of Open MPI 6, with one rank.
 *
 * -DCORE builds libopen_mpi, which holds the handles. -DABI_VERSION=-1 builds libmpi on top of it,
 * and -DABI_VERSION=1 libmpi_abi. With neither, it is a program that sends 3 ints.
 */
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#if defined(CORE)
char ompi_mpi_comm_world[8], ompi_mpi_comm_self[8], ompi_mpi_comm_null[8], ompi_mpi_win_null[8],
    ompi_request_null[8], ompi_request_empty[8], ompi_mpi_datatype_null[8], ompi_mpi_op_no_op[8],
    ompi_mpi_int[8];
#elif defined(ABI_VERSION)
static int started, finished;

#define CALL(name, parameters, body)                                                               \
    int PMPI_##name parameters { body; return 0; }                                                 \
    int MPI_##name parameters __attribute__((weak, alias("PMPI_" #name)));
#define UNUSED(name) CALL(name, (void), )

CALL(Init, (void), started = 1)
CALL(Finalize, (void), finished = 1)
CALL(Initialized, (int *flag), *flag = started)
CALL(Finalized, (int *flag), *flag = finished)
CALL(Get_library_version, (char *text, int *size), *size = sprintf(text, "Open MPI v6.0.0"))
CALL(Abi_get_version, (int *major, int *minor), *major = *minor = ABI_VERSION)
CALL(Comm_rank, (void *comm, int *rank), *rank = 0)
CALL(Comm_size, (void *comm, int *size), *size = 1)
CALL(Type_size_x, (void *type, int64_t *size), *size = 4)
CALL(Send, (void), )
UNUSED(Comm_test_inter) UNUSED(Comm_group) UNUSED(Comm_remote_group) UNUSED(Win_get_group)
UNUSED(Group_free) UNUSED(Group_size) UNUSED(Group_translate_ranks) UNUSED(Comm_create_keyval)
UNUSED(Comm_free_keyval) UNUSED(Win_create_keyval) UNUSED(Win_free_keyval) UNUSED(Comm_get_attr)
UNUSED(Comm_set_attr) UNUSED(Win_get_attr) UNUSED(Win_set_attr) UNUSED(Topo_test)
UNUSED(Cartdim_get) UNUSED(Cart_shift) UNUSED(Graph_neighbors_count)
UNUSED(Dist_graph_neighbors_count)
#else
extern char ompi_mpi_comm_world[8], ompi_mpi_int[8];
int MPI_Init(int *, char ***), MPI_Send(void *, int, void *, int, int, void *), MPI_Finalize(void);

int main(int argc, char **argv)
{
    int data[3] = {0};
    MPI_Init(&argc, &argv);
    MPI_Send(data, 3, ompi_mpi_int, 0, 0, ompi_mpi_comm_world);
    puts("sent");
    return MPI_Finalize();
}
#endif
