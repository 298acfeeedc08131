/* How many links with a queue pair of their own an interface makes, if peers have another way. */
#include <stdio.h>
#include <sys/resource.h>

#include "rc/private.h"

enum {
    /* Where a card's cache of queue-pair contexts is taken to run out, with many ranks on a host.
     */
    AUTO_BUDGET = 256,
    LIMIT_SHARE = 8, /* of the locked-memory limit */
    ENTRY_BYTES = 256,
};

uint32_t weft_rc_most_qps(const weft_ib_card_t *card)
{
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
    uint64_t count;

    getrlimit(RLIMIT_MEMLOCK, &limit);
    count = limit.rlim_cur / (ENTRY_BYTES * weft_setting_number(card->env, "WEFT_RC_TX_DEPTH"));
    return count < (uint64_t)card->attr.max_qp ? (uint32_t)count : (uint32_t)card->attr.max_qp;
}

void weft_rc_budget_init(weft_rc_iface_t *iface)
{
    uint32_t affordable = weft_rc_most_qps(iface->port.card) / LIMIT_SHARE;

    if (weft_rc_shares_qps(iface))
        return;
    iface->budget = weft_setting_number(weft_rc_env(iface), "WEFT_RC_BUDGET");
    if (iface->budget == WEFT_AUTO)
        iface->budget = affordable < AUTO_BUDGET ? affordable : AUTO_BUDGET;
    snprintf(iface->budget_text, sizeof(iface->budget_text),
             "this worker or the peer had spent its WEFT_RC_BUDGET, which here is %u connections",
             (unsigned)iface->budget);
    iface->tl.budget = iface->budget_text;
}

bool weft_rc_budget_is_spent(const weft_rc_iface_t *iface)
{
    return iface->tl.budget && iface->by_request.count >= iface->budget;
}
