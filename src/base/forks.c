/* Copies withheld pages before a fork(), and moves the copies into their places in the child. */
#include "base/forks.h"

#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/maps.h"

/* Each has a mapping of its own, as the heap's pages may be among those that the child lacks. */
typedef struct stand_in {
    struct stand_in *next;
    void *pages, *place;
    size_t length;
    int protection;
} stand_in_t;

static pthread_once_t fork_once = PTHREAD_ONCE_INIT;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* held across a fork() */
static weft_list_t ranges = {&ranges, &ranges};
static stand_in_t *stand_ins;

static void *new_pages(size_t length)
{
    return mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

/* Not memcpy(), since a sanitizer would object to reading the padding between objects. */
static __attribute__((no_sanitize("address", "thread"))) void
copy_pages(uint64_t *to, const volatile uint64_t *from, size_t length)
{
    for (size_t i = 0; i < length / sizeof(*to); i++)
        to[i] = from[i];
}

/* Without memory for this, the child lacks the pages. */
static bool make_stand_in(const weft_mapping_t *mapping, void *arg)
{
    const weft_span_t *wanted = arg;
    uintptr_t start = mapping->span.start > wanted->start ? mapping->span.start : wanted->start;
    size_t length = (mapping->span.end < wanted->end ? mapping->span.end : wanted->end) - start;
    stand_in_t *made = mapping->protection & PROT_READ ? new_pages(sizeof(*made)) : MAP_FAILED;

    if (made == MAP_FAILED)
        return true;
    *made = (stand_in_t){stand_ins, NULL, (void *)start, length, mapping->protection};
    /* Shared pages stay shared: a length of 0 maps them a second time. */
    made->pages =
        mapping->shared ? mremap(made->place, 0, length, MREMAP_MAYMOVE) : new_pages(length);
    if (made->pages == MAP_FAILED) {
        munmap(made, sizeof(*made));
        return true;
    }
    if (mapping->shared)
        madvise(made->pages, length, MADV_DOFORK);
    else
        copy_pages(made->pages, made->place, length);
    stand_ins = made;
    return true;
}

static bool kernel_copies_pinned_pages(void)
{
    struct utsname system;

    return uname(&system) == 0 && strverscmp(system.release, "5.12") >= 0;
}

static void before_fork(void)
{
    bool kernel_copies = kernel_copies_pinned_pages();

    pthread_mutex_lock(&lock);
    weft_list_each (node, &ranges) {
        weft_span_t *pages = &weft_container_of(node, weft_withheld_t, node)->pages;

        /* The kernel's copies are in place sooner: glibc uses the stack and each FILE first. */
        if (!kernel_copies || madvise((void *)pages->start, pages->end - pages->start, MADV_DOFORK))
            weft_maps_walk(*pages, make_stand_in, pages);
    }
}

static void after_fork(bool child)
{
    while (stand_ins) {
        stand_in_t taken = *stand_ins;

        munmap(stand_ins, sizeof(taken));
        stand_ins = taken.next;
        if (child && mprotect(taken.pages, taken.length, taken.protection) == 0)
            mremap(taken.pages, taken.length, taken.length, MREMAP_MAYMOVE | MREMAP_FIXED,
                   taken.place);
        else
            munmap(taken.pages, taken.length);
    }
    pthread_mutex_unlock(&lock);
}

static void after_fork_in_parent(void)
{
    after_fork(false);
}

static void after_fork_in_child(void)
{
    weft_list_init(&ranges); /* it has none of the registrations */
    after_fork(true);
}

static void add_handlers(void)
{
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

void weft_forks_prepare(void)
{
    pthread_once(&fork_once, add_handlers);
}

void weft_withheld_add(weft_withheld_t *withheld, weft_span_t span)
{
    uintptr_t mask = (uintptr_t)sysconf(_SC_PAGESIZE) - 1;

    withheld->pages = (weft_span_t){span.start & ~mask, (span.end + mask) & ~mask};
    pthread_mutex_lock(&lock);
    weft_list_append(&ranges, &withheld->node);
    pthread_mutex_unlock(&lock);
}

void weft_withheld_remove(weft_withheld_t *withheld)
{
    pthread_mutex_lock(&lock);
    weft_list_remove(&withheld->node);
    pthread_mutex_unlock(&lock);
}
