/* Finding the program's MPI library, and telling which ABI it has. */
#include "probe.h"

struct abi abi;
struct mpi_functions mpi;
struct object mpi_library;
char mpi_version[256];

static struct object program, openmpi_core;
static void *scope; /* where to look when MPI is not in the global scope, as under mpi4py */

/* Also Intel MPI, Cray MPICH and MVAPICH. */
static const struct abi mpich = {
    .name = "mpich", .proc_null = -1, .any_source = -2, .root = -3, .cart = 2, .graph = 1,
    .in_place = (word)-1, .world = 0x44000000, .self = 0x44000001, .null_comm = 0x04000000,
    .null_window = 0x20000000, .null_request = 0x2c000000, .done_request = 0x6c000000,
    .null_type = 0x0c000000, .no_op = 0x5800000e, .source_in_status = 2,
};

/* Its handles are the addresses of the symbols below. */
static const struct abi openmpi = {
    .name = "openmpi", .wide_handles = 1, .proc_null = -2, .any_source = -1, .root = -4,
    .cart = 1, .graph = 2, .in_place = 1,
};

struct import {
    const char *name;
    void *place;
};

static const struct import openmpi_handles[] = {
    {"ompi_mpi_comm_world", &abi.world},          {"ompi_mpi_comm_self", &abi.self},
    {"ompi_mpi_comm_null", &abi.null_comm},       {"ompi_mpi_win_null", &abi.null_window},
    {"ompi_request_null", &abi.null_request},     {"ompi_request_empty", &abi.done_request},
    {"ompi_mpi_datatype_null", &abi.null_type},   {"ompi_mpi_op_no_op", &abi.no_op},
};

#define F(name) {"PMPI_" #name, &mpi.name}
static const struct import functions[] = {
    F(Initialized), F(Finalized), F(Comm_rank), F(Comm_size), F(Comm_test_inter), F(Comm_group),
    F(Comm_remote_group), F(Win_get_group), F(Group_free), F(Group_size), F(Group_translate_ranks),
    F(Comm_create_keyval), F(Comm_free_keyval), F(Win_create_keyval), F(Win_free_keyval),
    F(Comm_get_attr), F(Comm_set_attr), F(Win_get_attr), F(Win_set_attr), F(Topo_test),
    F(Cartdim_get), F(Cart_shift), F(Graph_neighbors_count), F(Dist_graph_neighbors_count),
    F(Type_size_x),
};

static void *open_object_at(word address)
{
    struct object object;
    if (!object_at(address, &object) || !*object.path)
        return NULL;
    return dlopen(object.path, RTLD_LAZY | RTLD_NOLOAD);
}

/* Look names up as the object at this address does. It stays loaded from now on. */
void use_scope_of(word address)
{
    scope = open_object_at(address);
}

static int copy_first(const struct object *object, void *copy)
{
    *(struct object *)copy = *object;
    return 1;
}

/* What a call of this name reaches. */
void *find_symbol(const char *name)
{
    if (!program.high)
        each_object(copy_first, &program);
    void *found = dlsym(RTLD_DEFAULT, name);
    /* A program that takes a function's address offers its own PLT entry under that name. */
    if (object_holds(&program, (word)found) && !object_symbol(&program, name))
        found = dlsym(RTLD_NEXT, name);
    if (!found && scope)
        found = dlsym(scope, name);
    dlerror();
    return found;
}

/* What a call of one of the probe's exported names would have reached without it. */
void *find_next(const char *name, word caller)
{
    void *found = dlsym(RTLD_NEXT, name), *handle;
    if (!found && (handle = open_object_at(caller))) {
        found = dlsym(handle, name);
        dlclose(handle);
    }
    dlerror();
    struct object home;
    /* After a tail call, the return address is not in the object that made the call. */
    int is_own = object_at((word)found, &home) && object_is_own(&home);
    return found && !is_own ? found : first_definition(name, NULL);
}

static int import_all(const struct import *imports, size_t count)
{
    int complete = 1;
    for (size_t i = 0; i < count; i++) {
        void *found = find_symbol(imports[i].name);
        memcpy(imports[i].place, &found, sizeof found);
        complete &= found != NULL;
    }
    return complete;
}

/* Up to version 5, Open MPI's handles are in libmpi. From 6 they are in libopen_mpi, which libmpi
 * needs. So does libmpi_abi, whose callers use other handles: it reports a version of the ABI. */
static int is_openmpi(word library)
{
    void *handle = open_object_at(library);
    void *world = dlsym(handle ? handle : RTLD_DEFAULT, "ompi_mpi_comm_world");
    int (*get_abi_version)(int *, int *) = find_symbol("PMPI_Abi_get_version");
    int major = -1, minor;
    if (!world || !object_at((word)world, &openmpi_core))
        return 0;
    if (openmpi_core.low == mpi_library.low)
        return 1;
    return strstr(openmpi_core.path, "libopen_mpi") &&
           (!get_abi_version || get_abi_version(&major, &minor) || major < 0);
}

/* Both of these may be asked before MPI_Init. A version alone is no proof of an ABI: MPICH also
 * comes with MPI 5's standard ABI, and translating layers repeat the version of what they wrap. */
void identify_mpi(void)
{
    abi.name = NULL;
    int complete = import_all(functions, COUNT_OF(functions));
    int (*get_version)(char *, int *) = find_symbol("PMPI_Get_library_version");
    char *version = calloc(1, 32768); /* MPI_MAX_LIBRARY_VERSION_STRING is 8,192 at most so far */
    int length;
    if (!get_version || !version || get_version(version, &length)) {
        free(version);
        return;
    }
    object_at((word)get_version, &mpi_library);
    snprintf(mpi_version, sizeof mpi_version, "%.*s", (int)strcspn(version, "\n"), version);
    if (complete && is_openmpi((word)get_version)) {
        abi = openmpi;
        if (!import_all(openmpi_handles, COUNT_OF(openmpi_handles)))
            abi.name = NULL;
    } else if (complete && object_symbol(&mpi_library, "MPIR_Dup_fn") &&
               (strstr(version, "MPICH") || strstr(version, "Intel(R) MPI") ||
                strstr(version, "MVAPICH"))) {
        abi = mpich;
    }
    free(version);
}

/* Only these have a size for good: a freed type's handle is used again. */
int type_is_predefined(word type)
{
    if (!abi.wide_handles)
        return type >> 30 == 1;
    return object_holds(&openmpi_core, type) || object_holds(&program, type); /* or its copy */
}
