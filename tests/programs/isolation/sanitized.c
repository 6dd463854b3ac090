/* To be built with AddressSanitizer. With an argument, it writes past the end of a block. */
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
    volatile char *block = malloc(2);
    block[argc] = argv[0][0];
    free((void *)block);
    puts("ran");
    return 3;
}
