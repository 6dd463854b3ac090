/* Fills the last record of each table of a file ledger. */
#include "files/layout.h"

#include "dump.h"

int main(int argc, char **argv)
{
    int fd;
    enum { LEDGER_BYTES = sizeof(struct file_ledger), FILE = FORM_FILE, NUMBERED = FORM_NUMBERED };
    enum { ALIKE = FORM_ALIKE, TREE = FORM_TREE, REGION = FORM_REGION };
    enum { SYNC = OP_SYNC, META = OP_META, MPI = OP_MPI, OPEN = OP_OPEN };
    struct file_ledger *ledger = ledger_create(LEDGER_FILES, sizeof *ledger, 0, &fd);
    ledger->token = 1, ledger->n_programs = 2, ledger->n_refused = 3, ledger->n_names = MAX_NAMES;
    ledger->n_text_bytes = 4, ledger->n_slots = MAX_THREADS, ledger->n_cells = 5;
    ledger->n_seen = 6, ledger->library_wait_ns = 7;
    ledger->slots[MAX_THREADS - 1] = (struct slot){
        .since = 8, .who = 9, .frame = 10, .path = 11, .fd = -12, .file = 13, .operation = 14,
        .is_main = 15, .other_bytes = {16, 17}, .time = 18};
    ledger->cells[MAX_CELLS - 1] = (struct cell){.key = 20 << 16 | 19, .time = 21};
    memcpy(ledger->text + MAX_TEXT_BYTES - 10, "/a/b/c.jpg", 10);
    ledger->names[MAX_NAMES - 1] = (struct name){
        .text = MAX_TEXT_BYTES - 10, .length = 10, .parent = 22, .is_full = 1, .form = ALIKE + 1};
    ledger->totals[MAX_NAMES - 1] = (struct totals){
        .transfers = {{{.bytes = 23, .time = {24, 25}, .sizes = {26}}, {.bytes = 100}},
                      {{.bytes = 200}, {.bytes = 27, .time = {28, 29}, .sizes[SIZE_BINS - 1] = 30}}},
        .time = {{31, 32}, {33, 34}, {35, 36}},
        .files = 37, .opens = 38, .failed_opens = 39, .syncs = 40, .seeks = 41, .others = 42,
        .mapped_bytes = 43, .mpi_calls = 44, .mpi_time = 45};

    SHOW(LEDGER_BYTES), SHOW(IMPORTS), SHOW(LIBRARIES), SHOW(MPI_OWN), SHOW(SYSTEM), SHOW(ROOT);
    SHOW(FILE), SHOW(NUMBERED), SHOW(ALIKE), SHOW(TREE), SHOW(REGION);
    SHOW(SYNC), SHOW(META), SHOW(MPI), SHOW(OPEN), SHOW(MAX_TEXT_BYTES);
    return argc != 2 || dump(argv[1], ledger, sizeof *ledger);
}
