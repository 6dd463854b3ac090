/* Usage: instants WALL_NS LEVEL COUNT. Prints the instants that follow. */
#include "core/instants.h"

int main(int argc, char **argv)
{
    uint64_t wall_ns = strtoull(argv[1], NULL, 10);
    for (int i = 0; argc == 4 && i < atoi(argv[3]); i++)
        printf("%lu\n", wall_ns = instant_after(wall_ns, (unsigned)atoi(argv[2])));
    return 0;
}
