/* data_set COUNT: reads that many small files below train/, and then writes a model and a log.
 * The files are links to a few, which are quicker to make. With a second argument, makes them. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define PER_CLASS 200

int main(int argc, char **argv)
{
    char path[64], first[64], data[4096] = {0};
    mkdir("train", 0700);
    for (int i = 0; i < atoi(argv[1]); i++) {
        int length = sprintf(path, "train/n%04d", i / PER_CLASS);
        if (argc > 2 && i % PER_CLASS == 0)
            mkdir(path, 0700);
        sprintf(path + length, "/img_%d.jpg", i);
        if (argc == 2) {
            int fd = open(path, O_RDONLY);
            if (read(fd, data, sizeof data) != 100 || close(fd))
                return 1;
        } else if (i % PER_CLASS) {
            if (link(first, path))
                return 1;
        } else {
            int fd = creat(path, 0600);
            snprintf(first, sizeof first, "%s", path);
            if (write(fd, data, 100) != 100 || close(fd))
                return 1;
        }
    }
    return write(creat("model.bin", 0600), data, 4096) != 4096 ||
           write(creat("train/n0000/log.txt", 0600), data, 5) != 5;
}
