/* Names and prints the counters. */
#include "card/control.h"
#include "card/rq.h"

#include <inttypes.h>

static const char *const names[SM_COUNTERS] = {
    [SM_CONTEXTS] = "contexts",
    [SM_PDS] = "pds",
    [SM_MRS] = "mrs",
    [SM_CQS] = "cqs",
    [SM_QPS] = "qps",
    [SM_SRQS] = "srqs",
    [SM_AHS] = "ahs",
    [SM_XRCDS] = "xrcds",
    [SM_UARS] = "uars",
    [SM_FLOWS] = "flows",
    [SM_UMEMS] = "umems",
    [SM_DEVX_OBJECTS] = "devx_objects",
    [SM_NO_DBR_QPS] = "no_dbr_qps",
    [SM_PINNED_BYTES] = "pinned_bytes",
    [SM_SRQ_POSTED] = "srq_posted",
    [SM_BLUEFLAME_DOORBELLS] = "blueflame_doorbells",
    [SM_PLAIN_DOORBELLS] = "plain_doorbells",
    [SM_NO_DBR_DOORBELLS] = "no_dbr_doorbells",
    [SM_SENDS] = "sends",
    [SM_DATAGRAMS] = "datagrams",
    [SM_FRAMES] = "frames",
    [SM_RDMA_WRITES] = "rdma_writes",
    [SM_RDMA_READS] = "rdma_reads",
    [SM_ATOMICS] = "atomics",
    [SM_NOPS] = "nops",
    [SM_FENCES] = "fences",
    [SM_BYTES] = "bytes",
    [SM_LOSSY_REQUESTS] = "lossy_requests",
    [SM_UNCOUNTED_REQUESTS] = "uncounted_requests",
    [SM_SECOND_PORT_REQUESTS] = "second_port_requests",
    [SM_ECE_REQUESTS] = "ece_requests",
    [SM_DC_REQUESTS] = "dc_requests",
    [SM_RECEIVES] = "receives",
    [SM_COMPLETIONS] = "completions",
    [SM_ERROR_COMPLETIONS] = "error_completions",
    [SM_SCATTERED_TO_CQE] = "scattered_to_cqe",
    [SM_CQ_EVENTS] = "cq_events",
    [SM_FILLERS] = "fillers",
    [SM_RNR_WAITS] = "rnr_waits",
    [SM_RETRIES] = "retries",
    [SM_DROPPED_DATAGRAMS] = "dropped_datagrams",
    [SM_DROPPED_FRAMES] = "dropped_frames",
    [SM_REGISTRATIONS] = "registrations",
    [SM_RELAXED_REGISTRATIONS] = "relaxed_registrations",
    [SM_ODP_REGISTRATIONS] = "odp_registrations",
    [SM_PAGE_FAULTS] = "page_faults",
    [SM_PREFETCHED_PAGES] = "prefetched_pages",
    [SM_ASYNC_COMMANDS] = "async_commands",
    [SM_FAILED_CREATES] = "failed_creates",
    [SM_ABANDONED] = "abandoned",
    [SM_MISUSES] = "misuses",
};

void sm_print_counters(struct sm_card *cards, uint32_t count, FILE *out)
{
    for (struct sm_card *card = cards; card < cards + count; card++) {
        card->counters[SM_SRQ_POSTED] = 0;
        sm_list_each (node, &card->srqs)
            card->counters[SM_SRQ_POSTED] +=
                sm_rq_refresh(&sm_container(node, struct sm_srq, card_link)->rq);
    }
    for (int counter = 0; counter < SM_COUNTERS; counter++) {
        uint64_t sum = 0;

        for (uint32_t i = 0; i < count; i++)
            sum += cards[i].counters[counter];
        fprintf(out, "%s=%" PRIu64 "\n", names[counter], sum);
    }
}
