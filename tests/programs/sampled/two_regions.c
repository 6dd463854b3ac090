/* two_regions SECONDS [SERIAL_SECONDS]: each thread's work is 70% in one region, 30% in another. */
#include <stdlib.h>

#include "work.h"

FUNCTION void alone(double seconds) { work(seconds); }

int main(int count, char **words)
{
    double round_sec = atof(words[1]) / 10;
    wait_for_go();
    for (int round = 0; round < 10; round++) {
#pragma omp parallel
        work(0.7 * round_sec);
#pragma omp parallel
        work(0.3 * round_sec);
        if (count > 2)
            alone(atof(words[2]) / 10);
    }
}
