/* Injects faults. */
#include "base/util.h"
#include "card/control.h"
#include "card/qp.h"

#include <string.h>

enum fault {
    PORT_DOWN,
    PORT_UP,
    GID_CHANGE,
    DEVICE_FATAL,
    RETRY_EXCEEDED,
    RNR,
    WITHHOLD_LAST_WQE,
    LATE_COMPLETIONS,
    FAIL_CREATE,
    DROP_DATAGRAMS,
    FAIL_DATAGRAMS,
    NO_ARP,
    QP_FATAL,
    CQ_ERROR,
    COUNT_PACKETS,
    REFUSE_COMMAND,
    REFUSE_EVENT,
    CLEAR,
    FAULTS,
};

/* As the help shows them: what follows the name says whether a number must or may. */
static const char *const forms[FAULTS] = {
    [PORT_DOWN] = "port-down",
    [PORT_UP] = "port-up",
    [GID_CHANGE] = "gid-change",
    [DEVICE_FATAL] = "device-fatal",
    [RETRY_EXCEEDED] = "retry-exceeded[=QPN]",
    [RNR] = "rnr=COUNT",
    [WITHHOLD_LAST_WQE] = "withhold-last-wqe",
    [LATE_COMPLETIONS] = "late-completions=MS",
    [FAIL_CREATE] = "fail-create=N",
    [DROP_DATAGRAMS] = "drop-datagrams=COUNT",
    [FAIL_DATAGRAMS] = "fail-datagrams=COUNT",
    [NO_ARP] = "no-arp",
    [QP_FATAL] = "qp-fatal=QPN",
    [CQ_ERROR] = "cq-error[=CQN]",
    [COUNT_PACKETS] = "count-packets=COUNT",
    [REFUSE_COMMAND] = "refuse-command=OPCODE",
    [REFUSE_EVENT] = "refuse-event=TYPE",
    [CLEAR] = "clear",
};

struct injection {
    enum fault fault;
    bool has_number;
    uint32_t number;
};

static void set_port(struct sm_card *card, bool down)
{
    if (card->faults.port_down != down && !card->faults.dead)
        sm_raise(&card->listeners, down ? IBV_EVENT_PORT_ERR : IBV_EVENT_PORT_ACTIVE);
    card->faults.port_down = down;
}

/* A dead card flushes nothing: work that was posted never completes. */
static void kill_card(struct sm_card *card)
{
    if (card->faults.dead)
        return;
    card->faults.dead = true;
    sm_list_each (node, &card->cqs)
        sm_container(node, struct sm_cq, card_link)->broken = true;
    sm_list_each (node, &card->qps)
        sm_qp_set_state(sm_container(node, struct sm_qp, card_link), IBV_QPS_ERR);
    sm_raise(&card->listeners, IBV_EVENT_DEVICE_FATAL);
}

static void clear(struct sm_card *card)
{
    set_port(card, false);
    card->faults = (struct sm_faults){0};
    sm_list_each (node, &card->cqs)
        sm_cq_release_late(sm_container(node, struct sm_cq, card_link));
    sm_list_each (node, &card->qps) {
        struct sm_qp *qp = sm_container(node, struct sm_qp, card_link);

        qp->retry_exceeded = false;
        if (qp->last_wqe_timer.position)
            sm_timer_start(&qp->last_wqe_timer, 0);
    }
}

static bool hit_qps(struct sm_card *card, const struct injection *injection)
{
    bool found = !injection->has_number;

    card->faults.retry_exceeded |= !injection->has_number;
    sm_list_each (node, &card->qps) {
        struct sm_qp *qp = sm_container(node, struct sm_qp, card_link);

        if (injection->has_number && qp->number != injection->number)
            continue;
        found = true;
        if (injection->fault == QP_FATAL)
            sm_qp_fail_with(qp, IBV_EVENT_QP_FATAL);
        else
            qp->retry_exceeded |= injection->has_number;
        sm_qp_wake(qp);
    }
    return found;
}

static bool hit_cqs(struct sm_card *card, const struct injection *injection)
{
    bool found = !injection->has_number;

    sm_list_each (node, &card->cqs) {
        struct sm_cq *cq = sm_container(node, struct sm_cq, card_link);

        if (!injection->has_number || cq->number == injection->number) {
            found = true;
            sm_cq_break(cq);
        }
    }
    return found;
}

/* Returns false if the card has no queue of that number. */
static bool apply(struct sm_card *card, const struct injection *injection)
{
    switch (injection->fault) {
    case PORT_DOWN:
    case PORT_UP:
        set_port(card, injection->fault == PORT_DOWN);
        break;
    case GID_CHANGE:
        sm_raise(&card->listeners, IBV_EVENT_GID_CHANGE);
        break;
    case DEVICE_FATAL:
        kill_card(card);
        break;
    case RNR:
        card->faults.rnr = injection->number;
        break;
    case WITHHOLD_LAST_WQE:
        card->faults.withhold_last_wqe = true;
        break;
    case LATE_COMPLETIONS:
        card->faults.late_ms = injection->number;
        break;
    case FAIL_CREATE:
        card->faults.fail_create = injection->number;
        break;
    case DROP_DATAGRAMS:
        card->faults.drop_datagrams = injection->number;
        break;
    case FAIL_DATAGRAMS:
        card->faults.fail_datagrams = injection->number;
        break;
    case NO_ARP:
        card->faults.no_arp = true;
        break;
    case COUNT_PACKETS:
        card->counted_packets += injection->number;
        break;
    case REFUSE_COMMAND:
        card->faults.refused_command = injection->number + 1;
        break;
    case REFUSE_EVENT:
        card->faults.refused_event = injection->number + 1;
        break;
    case RETRY_EXCEEDED:
    case QP_FATAL:
        return hit_qps(card, injection);
    case CQ_ERROR:
        return hit_cqs(card, injection);
    default:
        clear(card);
    }
    return true;
}

static bool parse(const char *text, struct injection *injection, FILE *complaint)
{
    size_t length = strcspn(text, "=");

    injection->has_number = text[length];
    for (injection->fault = 0; injection->fault < FAULTS; injection->fault++) {
        const char *form = forms[injection->fault];

        if (strcspn(form, "[=") != length || strncmp(form, text, length) != 0)
            continue;
        if (injection->has_number
                ? form[length] && sm_parse_number(text + length + 1, UINT32_MAX, &injection->number)
                : form[length] != '=')
            return true;
        fprintf(complaint, "%s: expected %s", text, form);
        return false;
    }
    fprintf(complaint, "%s: no such fault (there are", text);
    for (int i = 0; i < FAULTS; i++)
        fprintf(complaint, " %s%c", forms[i], i + 1 < FAULTS ? ',' : ')');
    return false;
}

bool sm_inject(struct sm_card *cards, uint32_t count, const char *fault, FILE *complaint)
{
    struct injection injection = {0};
    bool found = false;

    if (!parse(fault, &injection, complaint))
        return false;
    for (uint32_t i = 0; i < count; i++)
        found |= apply(&cards[i], &injection);
    if (!found)
        fprintf(complaint, "%s: the card has no %s of that number", fault,
                injection.fault == CQ_ERROR ? "CQ" : "QP");
    return found;
}
