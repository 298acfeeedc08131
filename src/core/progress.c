/* Makes a worker's progress, lets it sleep, and locks it. */
#include <errno.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "core/ep/chore.h"
#include "core/wireup/ifaces.h"

static inline int poll_all(weft_worker_t *worker)
{
    int count = weft_worker_poll(worker);

    if (__builtin_expect(weft_queue_pending(&worker->queue), 0))
        count += weft_queue_run(&worker->queue, true);
    return count;
}

static void set_polls(weft_gate_t *gate, uint32_t polls)
{
    __atomic_store_n(&gate->polls, polls, __ATOMIC_RELEASE); /* pairs with weft_gate_borrow() */
}

static int arm(weft_worker_t *worker)
{
    int status = weft_list_empty(&worker->chores) ? weft_worker_arm_ifaces(worker) : -EBUSY;

    return status ? status : weft_queue_arm(&worker->queue);
}

static __attribute__((noinline)) int progress_barred(weft_worker_t *worker)
{
    weft_gate_t *gate = &worker->gate;
    WEFT_ENTER(worker);
    uint32_t polls = gate->polls;
    int count;

    if (weft_worker_in_progress(worker))
        return weft_fail(-EDEADLK, "weft_progress() was called in a callback of the same worker");
    set_polls(gate, polls | 1);
    worker->in_shared_progress = gate->shared;
    count = weft_chores_run(worker);
    count += poll_all(worker);
    worker->in_shared_progress = false;
    set_polls(gate, polls + 2);
    /* Threads that woke each other for a poll that found nothing would never come to rest. */
    if (gate->leaving && !count && arm(worker) == 0)
        worker->gate.still_armed = true;
    return count;
}

int weft_progress(weft_worker_t *worker)
{
    weft_gate_t *gate = &worker->gate;
    uint32_t polls = __atomic_load_n(&gate->polls, __ATOMIC_RELAXED);
    int count;

    if (__builtin_expect(polls % 2, 0))
        return progress_barred(worker);
    __atomic_store_n(&gate->polls, polls + 1, __ATOMIC_RELAXED);
    __atomic_signal_fence(__ATOMIC_SEQ_CST); /* weft_gate_borrow() makes it a full fence */
    if (__builtin_expect(weft_gate_barred(gate) & ~WEFT_GATE_GPUS, 0)) {
        set_polls(gate, polls);
        return progress_barred(worker);
    }
    count = poll_all(worker);
    set_polls(gate, polls + 2);
    return count;
}

/* ---- Sleeping ---- */

int weft_worker_fd(weft_worker_t *worker)
{
    WEFT_ENTER(worker);
    int status;

    if (worker->fd >= 0)
        return worker->fd;
    worker->fd = epoll_create1(EPOLL_CLOEXEC);
    if (worker->fd < 0)
        return weft_fail_errno("make a worker's descriptor");
    status = weft_worker_join(worker, worker->queue.fd);
    for (size_t i = 0; i < worker->iface_count && !status; i++)
        status = weft_worker_join(worker, worker->ifaces[i].tl->fd);
    if (!status)
        return worker->fd;
    close(worker->fd);
    worker->fd = -1;
    return status;
}

/* A thread may be asleep on the descriptor, and would miss what another thread's call has begun. */
static void wake_sleepers(weft_gate_t *gate)
{
    weft_worker_t *worker = weft_container_of(gate, weft_worker_t, gate);

    if (worker->gate.still_armed)
        gate->leaving = wake_sleepers;
    else
        weft_queue_signal(&worker->queue);
    worker->gate.still_armed = false;
}

int weft_worker_arm(weft_worker_t *worker)
{
    WEFT_ENTER(worker);
    int status = arm(worker);

    if (status)
        return status;
    worker->armed_at = worker->gate.polls / 2 + 1;
    if (worker->gate.shared) {
        worker->gate.leaving = wake_sleepers;
        worker->gate.still_armed = true;
    }
    return 0;
}

int weft_worker_signal(weft_worker_t *worker)
{
    weft_queue_signal(&worker->queue);
    return 0;
}

/* ---- Locking ---- */

void weft_worker_lock(weft_worker_t *worker)
{
    if (worker->gate.shared)
        weft_gate_wait(&worker->gate);
}

void weft_worker_unlock(weft_worker_t *worker)
{
    if (worker->gate.shared)
        weft_gate_unlock(&worker->gate);
}
