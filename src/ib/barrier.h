/* The barriers between a processor and a card, by their purpose, with rdma-core's names. */
#ifndef WEFT_IB_BARRIER_H
#define WEFT_IB_BARRIER_H

#if defined(__x86_64__)
#define TO_DEVICE ""
#define FROM_DEVICE ""
#define RELEASE_SLOTS ""
#define FLUSH_WRITES "sfence"
#elif defined(__aarch64__)
#define TO_DEVICE "dmb oshst"
#define FROM_DEVICE "dmb oshld"
#define RELEASE_SLOTS "dmb osh"
#define FLUSH_WRITES "dsb st"
#elif defined(__powerpc64__)
#define TO_DEVICE "sync"
#define FROM_DEVICE "lwsync"
#define RELEASE_SLOTS "sync"
#define FLUSH_WRITES "sync"
#elif defined(__riscv)
#define TO_DEVICE "fence ow,ow"
#define FROM_DEVICE "fence ir,ir"
#define RELEASE_SLOTS "fence iorw,ow"
#define FLUSH_WRITES "fence ow,ow"
#else
#define WEFT_MLX5_HAS_BARRIERS 0 /* their users decline every device */
#define TO_DEVICE ""
#define FROM_DEVICE ""
#define RELEASE_SLOTS ""
#define FLUSH_WRITES ""
#endif

#ifndef WEFT_MLX5_HAS_BARRIERS
#define WEFT_MLX5_HAS_BARRIERS 1
#endif

/* Stores to memory before it reach the card before those after it. */
static inline void udma_to_device_barrier(void)
{
    __asm__ volatile(TO_DEVICE ::: "memory");
}

/* Loads after it see all that the card wrote before what was loaded ahead of it. */
static inline void udma_from_device_barrier(void)
{
    __asm__ volatile(FROM_DEVICE ::: "memory");
}

/* Loads and stores before it are over before a store after it lets the card reuse their memory. */
static inline void udma_release_barrier(void)
{
    __asm__ volatile(RELEASE_SLOTS ::: "memory");
}

/* Stores to memory before it reach the card before write-combined stores to its registers. */
static inline void mmio_wc_start(void)
{
    __asm__ volatile(FLUSH_WRITES ::: "memory");
}

/* Write-combined stores leave the processor now. */
static inline void mmio_flush_writes(void)
{
    __asm__ volatile(FLUSH_WRITES ::: "memory");
}

#endif
