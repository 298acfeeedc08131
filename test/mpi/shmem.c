/* An OpenSHMEM program that checks what it moves. The first process prints "PART passed". */
#include <shmem.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#define REQUIRE(condition) require(condition, #condition, __LINE__)

enum { COUNT = 100003, DRAWS = 20 };

static int self, all, next, previous;
static long flag, tickets, total; /* symmetric, and outside the heap */
static int guarded;

static void require(bool holds, const char *condition, int line)
{
    if (holds)
        return;
    fprintf(stderr, "process %d, line %d: not true: %s\n", self, line, condition);
    shmem_global_exit(1);
    exit(1);
}

static void passed(const char *part)
{
    shmem_barrier_all();
    if (self == 0)
        printf("%s passed\n", part);
}

static void moves(void)
{
    long *exposed = shmem_malloc(COUNT * sizeof(long)), *own = malloc(COUNT * sizeof(long));
    const long *mapped;

    REQUIRE(exposed && own);
    for (long i = 0; i < COUNT; i++)
        own[i] = i * all + self;
    shmem_long_p(exposed, own[0], next);
    shmem_long_put_nbi(exposed + 1, own + 1, COUNT - 1, next);
    shmem_fence();
    shmem_long_p(&flag, 1, next);
    shmem_long_wait_until(&flag, SHMEM_CMP_EQ, 1);
    for (long i = 0; i < COUNT; i++)
        REQUIRE(exposed[i] == i * all + previous);
    shmem_barrier_all();
    shmem_long_get(own, exposed, COUNT, previous);
    for (long i = 0; i < COUNT; i++)
        REQUIRE(own[i] == i * all + (previous + all - 1) % all);
    mapped = shmem_ptr(exposed, next);
    REQUIRE(!mapped || mapped[0] == self);
    shmem_free(exposed);
    free(own);
}

static void atomics(void)
{
    long drawn = 0, draws = (long)all * DRAWS;
    /* Open MPI 5 finds a lock's owner by its address, which only the heap has alike everywhere. */
    long *lock = shmem_calloc(1, sizeof(long));

    REQUIRE(lock != NULL);
    shmem_barrier_all();
    for (int i = 0; i < DRAWS; i++)
        drawn += shmem_long_atomic_fetch_inc(&tickets, 0);
    shmem_long_atomic_add(&total, drawn, 0);
    shmem_set_lock(lock);
    shmem_int_p(&guarded, shmem_int_g(&guarded, 0) + 1, 0);
    shmem_quiet(); /* Open MPI 5 leaves it out of the next call */
    shmem_clear_lock(lock);
    shmem_barrier_all();
    REQUIRE(self != 0 || (total == draws * (draws - 1) / 2 && guarded == all));
    shmem_free(lock);
}

int main(void)
{
    shmem_init();
    self = shmem_my_pe();
    all = shmem_n_pes();
    next = (self + 1) % all;
    previous = (self + all - 1) % all;
    moves();
    passed("moves");
    atomics();
    passed("atomics");
    shmem_finalize();
    return 0;
}
