/* Sending the program's MPI calls to the wrappers.
 *
 * The wrappers are not exported. If they were, mpi4py would call large-count names that the library
 * lacks, and PMPI_* would hide calls from other tools. Instead, for each name that the library has,
 * core/patch.c redirects its symbol and the slots that are already bound to it.
 *
 * A wrapper forwards to what its name meant before, so a PMPI tool still sees every call. Only the
 * outermost wrapper on a thread counts, so the tool's PMPI_X, or MPI-IO's own calls, add nothing.
 */
#include "probe.h"

static int some_not_redirected;

enum owner owner_of(const struct object *object)
{
    const char *slash = strrchr(object->path, '/'), *file = slash ? slash + 1 : object->path;
    if (object->low == mpi_library.low || starts_with(file, "mca_") ||
        starts_with(file, "libmca_") || starts_with(file, "libopen-") ||
        starts_with(file, "libopen_mpi"))
        return OWNER_MPI;
    if (!*file)
        return OWNER_PROGRAM;
    if (object_symbol(object, "pmpi_init_") || object_symbol(object, "mpi_init_f08_"))
        return OWNER_FORTRAN_BINDING;
    return object_symbol(object, "PyInit_MPI") ? OWNER_BINDING : OWNER_PROGRAM;
}

/* The row for the first `length` characters of a name, or -1. Fortran's are in lower case. */
static int find_call(const char *name, size_t length)
{
    for (size_t i = 0; i < n_calls; i++)
        if ((calls[i].name[0] | 32) == (name[0] | 32) &&
            !strncasecmp(calls[i].name, name, length) && !calls[i].name[length])
            return (int)i;
    return -1;
}

static size_t without_suffix(const char *name, size_t length, const char *suffix)
{
    size_t cut = strlen(suffix);
    return length > cut && !strncmp(name + length - cut, suffix, cut) ? length - cut : length;
}

static word c_rule(const char *name, word target, const void *context)
{
    (void)context;
    int form = *name == 'P' ? PROFILING : 0;
    name += form != 0;
    if (!starts_with(name, "MPI_"))
        return 0;
    name += 4;
    size_t length = without_suffix(name, strlen(name), "_c");
    int call = find_call(name, length);
    if (call < 0 || strncmp(calls[call].name, name, length)) /* MPI_SEND is Fortran's */
        return 0;
    form |= name[length] ? LARGE : 0;
    const struct route *route = &routes[call][form];
    /* A slot that leads elsewhere belongs to other MPI routines, such as serial stubs. */
    if (!route->next || (target ? target != (word)route->next : route->redirected))
        return 0;
    return (word)calls[call].wrappers[form];
}

static word fortran_rule(const char *name, word target, const void *context)
{
    (void)context;
    if (!starts_with(name, "mpi_"))
        return 0;
    static const char *const suffixes[] = {"_", "_", "_large", "_f08", "_f08ts"};
    size_t length = strlen(name + 4);
    for (size_t i = 0; i < COUNT_OF(suffixes); i++)
        length = without_suffix(name + 4, length, suffixes[i]);
    if (find_call(name + 4, length) < 0)
        return 0;
    int n_definitions;
    void *routine = first_definition(name, &n_definitions);
    if (!target && n_definitions != 1)
        return 0;
    /* A Fortran program's own routine may have any name, and any arguments. */
    struct object home;
    routine = target ? (void *)target : routine;
    if (!object_at((word)routine, &home) || owner_of(&home) != OWNER_FORTRAN_BINDING)
        return 0;
    return (word)fortran_wrapper(routine);
}

static word any_rule(const char *name, word target, const void *context)
{
    return (*name == 'm' ? fortran_rule : c_rule)(name, target, context);
}

static int patch_object(const struct object *object, void *context)
{
    enum owner owner = owner_of(object);
    if (owner != OWNER_MPI)
        object_patch_slots(object, owner == OWNER_PROGRAM && abi.name ? any_rule : c_rule, context);
    return 0;
}

static void make_route(size_t call, int form)
{
    const struct call *row = &calls[call];
    struct route *route = &routes[call][form];
    char profiling_name[64], *name = profiling_name + !(form & PROFILING);
    snprintf(profiling_name, sizeof profiling_name, "PMPI_%s%s", row->name,
             form & LARGE ? "_c" : "");
    /* Without a PMPI_ twin it is the program's own routine, whose arguments may be anything. */
    void *next = route->next || !find_symbol(profiling_name) ? NULL : find_symbol(name);
    if (!next)
        return;
    *route = route_of(call, form, row->volume, row->roles);
    route->next = next;
    route->name = row->name;
    route->redirected = redirect_symbol(name, next, row->wrappers[form]);
    some_not_redirected |= !route->redirected;
}

/* Route every call, or just the one named. */
void route_calls(const char *only)
{
    for (size_t call = 0; call < n_calls; call++)
        for (int form = 0; form < N_FORMS; form++)
            if (!only || !strcmp(only, calls[call].name))
                make_route(call, form);
    each_loaded_object(patch_object, NULL);
}

/* A new site may be in a library loaded since the last scan, which could have brought others. */
void reroute_if_needed(enum owner new_caller)
{
    if (some_not_redirected || new_caller == OWNER_FORTRAN_BINDING)
        each_loaded_object(patch_object, NULL);
}

struct init_route {
    const char *name;
    word wrapper;
};

static word init_rule(const char *name, word target, const void *context)
{
    const struct init_route *init = context;
    return object_holds(&mpi_library, target) && !strcmp(name, init->name) ? init->wrapper : 0;
}

static int patch_init(const struct object *object, void *context)
{
    if (owner_of(object) != OWNER_MPI)
        object_patch_slots(object, init_rule, context);
    return 0;
}

/* For objects that were bound to the library's MPI_Init before the probe was loaded. */
void route_init(const char *name, void *wrapper)
{
    each_loaded_object(patch_init, &(struct init_route){name, (word)wrapper});
}
