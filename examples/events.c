/* Hears through Weft that a queue pair of the program's own has been drained. It needs a card. */
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <weft/weft.h>

static bool finished;

static void need(bool condition, const char *what)
{
    if (!condition) {
        fprintf(stderr, "events: %s\n", what);
        exit(1);
    }
}

static void drained(void *arg, const weft_event_t *event)
{
    (void)arg;
    printf("%s has drained the queue pair\n", event->device);
    finished = true;
}

static void drain(weft_worker_t *worker, const char *device, struct ibv_qp *qp)
{
    weft_subscription_t *subscription;
    weft_event_params_t params = {.size = sizeof(params), .type = WEFT_EVENT_LAST_WQE_REACHED};

    params.device = device;
    params.resource = qp->qp_num;
    params.handler = drained;
    need(weft_event_subscribe(worker, &params, &subscription) == 0, weft_last_error());
    need(!ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE),
         "cannot move the queue pair to the error state");
    while (!finished)
        weft_progress(worker);
    weft_event_cancel(subscription);
}

int main(void)
{
    weft_transport_info_t card = {.size = sizeof(card)};
    struct ibv_qp_init_attr attr = {.cap = {.max_send_wr = 1}, .qp_type = IBV_QPT_RC};
    const int to_init = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
    weft_context_t *context;
    weft_worker_t *worker;
    struct ibv_qp *qp;

    need(!weft_open(NULL, &context) && !weft_worker_create(context, NULL, &worker),
         weft_last_error());
    for (size_t i = 0; !card.usable || !card.verbs_pd; i++)
        need(!weft_transport_query(context, i, &card), "there is no card: run it under softmlx5");
    attr.send_cq = attr.recv_cq = ibv_create_cq(card.verbs_context, 4, NULL, NULL, 0);
    attr.srq = ibv_create_srq(card.verbs_pd, &(struct ibv_srq_init_attr){.attr = {4, 1, 0}});
    qp = attr.send_cq && attr.srq ? ibv_create_qp(card.verbs_pd, &attr) : NULL;
    need(qp && !ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_INIT, .port_num = 1},
                              to_init),
         "cannot make a queue pair");
    drain(worker, card.device, qp);
    ibv_destroy_qp(qp);
    ibv_destroy_srq(attr.srq);
    ibv_destroy_cq(attr.send_cq);
    weft_close(context);
    return 0;
}
