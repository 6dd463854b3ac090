/* The wrappers. Each only gathers its arguments and its caller, and passes them to its kind. */
#include "count.h"
#include "trace.h"

#define LIST_0(x)
#define LIST_1(x) x(0)
#define LIST_2(x) LIST_1(x), x(1)
#define LIST_3(x) LIST_2(x), x(2)
#define LIST_4(x) LIST_3(x), x(3)
#define LIST_5(x) LIST_4(x), x(4)
#define LIST_6(x) LIST_5(x), x(5)
#define LIST_7(x) LIST_6(x), x(6)
#define LIST_8(x) LIST_7(x), x(7)
#define LIST_9(x) LIST_8(x), x(8)
#define LIST_10(x) LIST_9(x), x(9)
#define LIST_11(x) LIST_10(x), x(10)
#define LIST_12(x) LIST_11(x), x(11)
#define LIST_13(x) LIST_12(x), x(12)
#define LIST_16(x) LIST_13(x), x(13), x(14), x(15)
#define PARAMETER(i) word a##i
#define ARGUMENT(i) a##i
#define CALLER ((word)__builtin_return_address(0))

enum {
#define CALL(name, arity, kind, volume, roles) CALL_##name,
#include "calls.def"
#undef CALL
    N_CALLS
};
_Static_assert(N_CALLS < 511, "site_key has nine bits for the call");

const size_t n_calls = N_CALLS;
struct route routes[N_CALLS][N_FORMS];

/* The commonest calls get their own copy of the counting, which then asks nothing of the route. */
#ifdef __SANITIZE_ADDRESS__
#define IS_INLINED(kind) 0 /* the copies would take a minute to compile */
#else
#define IS_INLINED(kind) (!__builtin_strcmp(#kind, "common"))
#endif
#define on_common on_call

#define WRAPPER(name, form, arity, kind, volume, roles)                                            \
    static int probe_##name##_##form(LIST_##arity(PARAMETER))                                      \
    {                                                                                              \
        if (unlikely(is_tracing)) { /* its own array, so that the other stays in registers */      \
            const word given[arity <= 6 ? 6 : 13] = {LIST_##arity(ARGUMENT)};                      \
            return trace_call(on_##kind, &routes[CALL_##name][form], given, CALLER);               \
        }                                                                                          \
        const word args[arity <= 6 ? 6 : 13] = {LIST_##arity(ARGUMENT)};                           \
        if (!IS_INLINED(kind))                                                                     \
            return on_##kind(&routes[CALL_##name][form], args, CALLER);                            \
        const struct route known = route_of(CALL_##name, form, volume, roles);                     \
        return count_call(&known, args, CALLER);                                                   \
    }
#define CALL(name, arity, kind, volume, roles)                                                     \
    _Static_assert(sizeof roles == arity + 1, #name " needs a role for each argument");            \
    WRAPPER(name, 0, arity, kind, volume, roles)                                                   \
    WRAPPER(name, 1, arity, kind, volume, roles)                                                   \
    WRAPPER(name, 2, arity, kind, volume, roles)                                                   \
    WRAPPER(name, 3, arity, kind, volume, roles)
#include "calls.def"
#undef CALL

const struct call calls[N_CALLS] = {
#define CALL(name, arity, kind, volume, roles)                                                     \
    {#name, roles, volume,                                                                         \
     {probe_##name##_0, probe_##name##_1, probe_##name##_2, probe_##name##_3}},
#include "calls.def"
#undef CALL
};

/* Fortran calls are counted where the binding library calls C. These wrappers go in front of the
 * binding, only to note the user's call site, and are dealt out to the routines in use. No routine
 * has over 16 arguments, the hidden lengths of strings included. */

#define TIMES_16(x, high)                                                                          \
    x(high##0) x(high##1) x(high##2) x(high##3) x(high##4) x(high##5) x(high##6) x(high##7)        \
    x(high##8) x(high##9) x(high##a) x(high##b) x(high##c) x(high##d) x(high##e) x(high##f)
#define TIMES_192(x)                                                                               \
    TIMES_16(x, 0x0) TIMES_16(x, 0x1) TIMES_16(x, 0x2) TIMES_16(x, 0x3) TIMES_16(x, 0x4)           \
    TIMES_16(x, 0x5) TIMES_16(x, 0x6) TIMES_16(x, 0x7) TIMES_16(x, 0x8) TIMES_16(x, 0x9)           \
    TIMES_16(x, 0xa) TIMES_16(x, 0xb)

static word (*fortran_routines[192])(LIST_16(PARAMETER));

#define FORTRAN_WRAPPER(i)                                                                         \
    static word probe_fortran_##i(LIST_16(PARAMETER))                                              \
    {                                                                                              \
        if (!self.fortran_caller)                                                                  \
            self.fortran_caller = CALLER;                                                          \
        word result = fortran_routines[i](LIST_16(ARGUMENT));                                      \
        self.fortran_caller = 0;                                                                   \
        return result;                                                                             \
    }
TIMES_192(FORTRAN_WRAPPER)

/* The wrapper in front of a Fortran routine, or none once they are all taken. */
void *fortran_wrapper(void *next)
{
#define ADDRESS(i) probe_fortran_##i,
    static void *const wrappers[] = {TIMES_192(ADDRESS)};
    for (size_t i = 0; i < COUNT_OF(wrappers); i++) {
        if (!fortran_routines[i])
            fortran_routines[i] = next;
        if ((void *)fortran_routines[i] == next || wrappers[i] == next)
            return wrappers[i];
    }
    return NULL;
}
