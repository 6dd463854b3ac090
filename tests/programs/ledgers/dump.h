/* For programs that fill a ledger through its C structs. They print its constants, and
 * write the ledger to the file that their argument names. */
#include <stdio.h>

#define SHOW(constant) printf("%s %lld\n", #constant, (long long)(constant))

static int dump(const char *path, const void *ledger, size_t bytes)
{
    FILE *file = fopen(path, "wb");
    return !file || fwrite(ledger, bytes, 1, file) != 1 || fclose(file);
}
