/* Fills the last row of each table in a ledger of regions. */
#include "regions/layout.h"

#include "dump.h"

int main(int argc, char **argv)
{
    int fd;
    struct region_ledger *ledger = ledger_create(LEDGER_REGIONS, sizeof *ledger, 0, &fd);
    ledger->n_paths = MAX_PATHS, ledger->n_open = MAX_OPEN;
    ledger->n_threads = MAX_THREADS, ledger->n_phases = MAX_PHASES + 1;
    ledger->threads[MAX_THREADS - 1] = (struct thread_row){
        .thread_id = 1, .mpi = 2, .blocked = 3, .blocked_since = 4, .mpi_at_since = 5};
    ledger->open[MAX_OPEN - 1] = (struct open_row){
        .path = 6, .is_wait = 7, .repeats = 8, .thread_id = 9, .start = 10, .mpi_at_start = 11};
    ledger->phases[MAX_PHASES] = (struct phase_row){
        .label = {.length = 5, .name = "train"}, .epochs = 13,
        .totals = {[1] = {.time_sec = 14, .samples = 15, .rate_sum = 16, .rated = 17}}};
    ledger->totals[MAX_PATHS - 1] = (struct totals){
        .counts = 18, .time = 19, .mpi = 20, .blocked = 21, .shortest = 22, .longest = 23,
        .task_no = -24, .is_wait = 25, .memory_counts = 26, .memory_bytes = -27, .peak_bytes = 28};
    ledger->labels[MAX_PATHS - 1] =
        (struct label){.parent = 29, .depth = 30, .length = 4, .name = "step"};
    ledger->bins[MAX_PATHS - 1][N_BINS - 1] = 31;

    enum { FOLDED_PATH = FOLDED };
    enum { LEDGER_BYTES = sizeof *ledger };
    SHOW(LEDGER_BYTES);
    SHOW(MAX_NAME_BYTES), SHOW(MAX_PATHS), SHOW(MAX_DEPTH), SHOW(MAX_PHASES), SHOW(MAX_THREADS);
    SHOW(MAX_OPEN), SHOW(N_BINS), SHOW(TOP), SHOW(FOLDED_PATH);
    return argc != 2 || dump(argv[1], ledger, sizeof *ledger);
}
