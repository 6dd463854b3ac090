/* Fills the last node of a ledger of sampled stacks. */
#include "stacks/tree.h"

#include "dump.h"

int main(int argc, char **argv)
{
    int fd;
    static struct tree tree;
    struct stacks_ledger *ledger = ledger_create(LEDGER_STACKS, sizeof *ledger, 0, &fd);
    tree_begin(&tree, ledger);
    struct site site = {
        .function = tree_text(&tree, "solve"), .file = tree_text(&tree, "solver.py"), .line = 1};
    ledger->own_cpu_ns = 2, ledger->samples = 3, ledger->n_nodes = MAX_NODES;
    ledger->nodes[MAX_NODES - 1] = (struct node){.parent = -1, .site = site, .ns = {4, 5}};
    tree_set_here(&tree, site, 6);
    tree_set_here(&tree, site, 7);

    enum { TEXTS_AT = offsetof(struct stacks_ledger, texts) };
    SHOW(MAX_NODES), SHOW(TEXTS_AT);
    return argc != 2 || dump(argv[1], ledger, sizeof *ledger);
}
