/* Each rank writes 1 MiB of a shared file, and reads it back. It also writes a file of its own. */
#include <mpi.h>
#include <stdio.h>

static char data[1 << 20];

int main(int argc, char **argv)
{
    int rank;
    char name[32];
    MPI_File file;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Offset offset = (MPI_Offset)rank * (MPI_Offset)sizeof data;
    int mode = MPI_MODE_CREATE | MPI_MODE_RDWR;
    MPI_File_open(MPI_COMM_WORLD, "shared.dat", mode, MPI_INFO_NULL, &file);
    MPI_File_write_at_all(file, offset, data, sizeof data, MPI_BYTE, MPI_STATUS_IGNORE);
    MPI_File_read_at(file, offset, data, sizeof data, MPI_BYTE, MPI_STATUS_IGNORE);
    MPI_File_close(&file);
    sprintf(name, "own.%d.dat", rank);
    MPI_File_open(MPI_COMM_SELF, name, mode, MPI_INFO_NULL, &file);
    MPI_File_write(file, data, 1000, MPI_BYTE, MPI_STATUS_IGNORE);
    MPI_File_close(&file);
    return MPI_Finalize();
}
