/* Yielding and sleeping, for the calls that find nothing. */
#ifndef WEFT_OFI_WAIT_H
#define WEFT_OFI_WAIT_H

#include "ofi/ofi.h"

uint64_t ofi_now(void); /* in nanoseconds */

/* Gives up the processor, and learns whether that is worth doing sooner. It takes no lock. */
void ofi_yield(ofi_domain_t *domain);

int ofi_wait_open(ofi_wait_t *wait, ofi_domain_t *domain, enum fi_wait_obj kind,
                  uint64_t (*count)(const ofi_wait_t *wait));
void ofi_wait_close(ofi_wait_t *wait);

/* Answers fi_control() for an object that has a wait object of this kind. */
int ofi_wait_control(enum fi_wait_obj kind, int fd, int command, void *arg);

/* Under the lock: adds a worker to what sleepers wait for, or removes it. */
int ofi_wait_watch(ofi_domain_t *domain, weft_worker_t *worker, bool watch);

/* Under the lock: 0 if the count is still `seen` and it is safe to sleep, or else -FI_EAGAIN. */
int ofi_wait_arm(ofi_wait_t *wait, uint64_t seen);

/* Sleeps if the count is still `seen`. True if it was woken by work for the workers alone. */
bool ofi_sleep(ofi_wait_t *wait, uint64_t seen, int timeout);

/*
 * One step of a blocking call that began at `start`, and has found nothing at the count `seen`.
 * False once `timeout` ms have passed, or on ofi_wait_signal().
 */
bool ofi_wait(ofi_wait_t *wait, uint64_t seen, uint64_t start, int timeout);

/* It takes no lock. */
void ofi_wait_signal(ofi_wait_t *wait);

#endif
