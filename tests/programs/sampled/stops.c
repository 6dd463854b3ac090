/* stops GO HOW: work until the file GO exists. Then "crash", or "sleep" until it is gone again. */
#include <alloca.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "work.h"

FUNCTION void keeps_busy(const char *go)
{
    while (access(go, F_OK)) {
        work(0.005);
        usleep(20000);
    }
}

FUNCTION void about_to_crash(void)
{
    work(0.15);
    *(volatile int *)0 = 0;
}

/* Its frame is found through a register that the kernel does not show of a blocked thread. */
FUNCTION void sleeps(const char *go)
{
    char *path = strcpy(alloca(strlen(go) + 1), go);
    while (!access(path, F_OK))
        usleep(100000);
}

int main(int count, char **words)
{
    keeps_busy(words[1]);
    if (!strcmp(words[2], "crash"))
        about_to_crash();
    sleeps(words[1]);
    return 7;
}
