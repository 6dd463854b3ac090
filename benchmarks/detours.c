/* Spins for 2 s, and prints how many seconds of that went to brief interruptions. Longer ones are
 * other processes or the virtual machine's host, and would drown those. */
#include <stdio.h>
#include <time.h>

static double now_sec(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

int main(void)
{
    double lost_sec = 0, before = now_sec();
    for (double end = before + 2, now; before < end; before = now)
        if ((now = now_sec()) - before > 1e-6 && now - before < 200e-6)
            lost_sec += now - before;
    printf("%f\n", lost_sec);
}
