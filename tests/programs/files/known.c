/* Known I/O through each family of calls. A file is named after its family. */
#define _GNU_SOURCE
#include <assert.h>
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>
#include <wchar.h>

static char data[1 << 16];
#define CHECK(call) assert((call) >= 0)

static void unbuffered(size_t size) /* not a constant, so that _FORTIFY_SOURCE checks it */
{
    struct iovec parts[] = {{data, 100}, {data, 200}};
    int fd = open("plain.dat", O_RDWR | O_CREAT, 0600);
    for (int i = 0; i < 10; i++)
        CHECK(write(fd, data, size));
    CHECK(pwrite(fd, data, 10, 0));
    CHECK(writev(fd, parts, 2));
    CHECK(pwritev(fd, parts, 2, 0));
    fsync(fd);
    lseek(fd, 0, SEEK_SET);
    while (read(fd, data, size) > 0)
        continue;
    CHECK(pread(fd, data, size, 0));
    CHECK(preadv(fd, parts, 2, 0));
    close(fd);

    int from = open("plain.dat", O_RDONLY), to = creat("copy.dat", 0600);
    CHECK(sendfile(to, from, NULL, 3000));
    CHECK(copy_file_range(from, NULL, to, NULL, 2000, 0));
    assert(mmap(NULL, 8192, PROT_READ, MAP_PRIVATE, from, 0) != MAP_FAILED);
}

static void buffered(void)
{
    FILE *file = fopen("stdio.txt", "w");
    for (int i = 0; i < 1000; i++) {
        fprintf(file, "%8d", i);
        fputs(" x", file);
        putc_unlocked('\n', file);
    }
    assert(freopen("stdio.txt", "r", file));
    for (int number; fscanf(file, "%d x", &number) == 1;)
        continue;
    fclose(file);
    file = fopen("wide.txt", "a");
    fputws(L"wide\n", file); /* written at exit */
}

static void moving_about(void)
{
    mkdir("sub", 0700);
    int directory = open("sub", O_RDONLY);
    int fd = openat(directory, "at.dat", O_WRONLY | O_CREAT, 0600);
    int copy = fcntl(dup(fd), F_DUPFD, 100);
    close(fd);
    CHECK(write(copy, data, 7));
    CHECK(chdir("sub"));
    CHECK(write(creat("./../sub//here.dat", 0600), data, 8));
    assert(open("missing.dat", O_RDONLY) < 0);
    DIR *listing = opendir(".");
    while (readdir(listing))
        continue;
    closedir(listing);
    if (!fork()) {
        CHECK(write(copy, data, 20));
        dup2(copy, 1);
        execlp("echo", "echo", "inherited", NULL);
    }
    wait(NULL);
}

static void not_files(void)
{
    int fd = open("raw.dat", O_WRONLY | O_CREAT, 0600), ends[2];
    for (int i = 0; i < 16; i++)
        syscall(SYS_write, fd, data, sizeof data);
    syscall(SYS_close, fd);
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    assert(ends[0] == fd);
    mkfifo("fifo", 0600);
    int fifo = open("fifo", O_RDWR), null = open("/dev/null", O_WRONLY);
    for (int i = 0; i < 1000; i++) {
        CHECK(write(ends[0], data, 4096));
        CHECK(read(ends[1], data, 4096));
        CHECK(write(fifo, data, 4096));
        CHECK(read(fifo, data, 4096));
        CHECK(write(null, data, 4096));
    }
}

int main(int argc, char **argv)
{
    (void)argv;
    unbuffered(1000 * (size_t)argc);
    buffered();
    not_files();
    moving_about();
    return 0;
}
