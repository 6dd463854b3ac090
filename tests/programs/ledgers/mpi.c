/* Fills the last record of each table in an MPI ledger. */
#include "mpi/layout.h"

#include "dump.h"

int main(int argc, char **argv)
{
    int fd;
    struct mpi_ledger *ledger = ledger_create(LEDGER_MPI, sizeof *ledger, 1, &fd);
    ledger->status = (struct status_record){
        .stage = STAGE_FINALIZE, .world_rank = -1, .world_size = 2, .init_at = 3, .running_at = 4,
        .finalize_at = 5, .done_at = 6, .detached_at = 7, .abort_at = 8, .abort_code = -9,
        .n_threads = MAX_THREADS, .n_modules = MAX_MODULES, .n_sites = MAX_SITES,
        .n_peers = MAX_PEERS, .paused = 10, .abi = "abi", .library = "version",
        .not_observed = "reason"};
    ledger->threads[MAX_THREADS - 1] = (struct thread_record){
        .since = 11, .site = 12, .peer = -13, .wait = 14, .returned_at = 15, .polling_since = 16,
        .poll_at = 17, .tid = 18, .wait_offset = 19};
    ledger->modules[MAX_MODULES - 1] =
        (struct module_record){.size = 20, .mtime_sec = 21, .path = "/solver"};
    ledger->sites[MAX_SITES - 1] = (struct site_record){
        .counts = 22, .time = 23, .bytes = 24, .module = MAX_MODULES - 1, .offset = 25,
        .call = "Send", .sizes = {[0] = 26, [SIZE_BINS - 1] = 27}};
    ledger->peers[MAX_PEERS - 1] = (struct peer_record){.peer = 28, .messages = 29, .bytes = 30};

    enum { INIT = STAGE_INIT, RUNNING = STAGE_RUNNING, FINALIZE = STAGE_FINALIZE };
    enum { DONE = STAGE_DONE, ABORTED = STAGE_ABORTED };
    enum { LEDGER_BYTES = sizeof *ledger };
    SHOW(LEDGER_BYTES);
    SHOW(INIT), SHOW(RUNNING), SHOW(FINALIZE), SHOW(DONE), SHOW(ABORTED);
    SHOW(NO_MODULE), SHOW(FOLDED_MODULE);
    SHOW(MAX_THREADS), SHOW(MAX_MODULES), SHOW(MAX_SITES), SHOW(MAX_PEERS);
    return argc != 2 || dump(argv[1], ledger, sizeof *ledger);
}
