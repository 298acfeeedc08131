/* Asks the firmware about queue pairs without waiting. The event thread takes the answers. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/epoll.h>

#include "rc_mlx5/devx.h"

/* Guarded by the dispatcher's lock. It has either a handler, or a link whose state it is for. */
typedef struct weft_mlx5_query {
    weft_list_t node;
    uint64_t id;
    weft_mlx5_devx_iface_t *iface;
    weft_mlx5_devx_link_t *link;
    weft_mlx5_qp_handler_t handler;
    void *arg;
    weft_task_t task;
    weft_mlx5_qp_report_t report;
} query_t;

static void discard(query_t *query)
{
    if (query->link)
        query->link->ask = NULL;
    weft_list_remove(&query->node);
    free(query);
}

static void run_handler(weft_task_t *task)
{
    query_t *query = weft_container_of(task, query_t, task);
    weft_env_t *env = query->iface->card->ib->env;

    weft_async_lock(env);
    weft_list_remove(&query->node);
    weft_async_unlock(env);
    query->handler(query->arg, &query->report);
    free(query);
}

static void finish(query_t *query, int status)
{
    query->id = 0;
    query->report.status = status;
    if (query->handler) {
        weft_task_post(&query->task);
        return;
    }
    if (!status)
        query->link->state = query->report.state;
    discard(query);
}

static void take_answer(query_t *query, const uint8_t *answer)
{
    static const char *const states[] = {"RESET", "INIT", "RTR", "RTS",
                                         "SQER",  "SQD",  "ERR", "SQD"};
    const uint8_t *context = answer + PRM_QPC_AT;
    weft_mlx5_qp_report_t *report = &query->report;
    uint64_t state = prm_get(context, PRM_QPC_STATE);

    if (prm_get(answer, PRM_STATUS)) {
        report->syndrome = (uint32_t)prm_get(answer, PRM_SYNDROME);
        finish(query, -EIO);
        return;
    }
    report->state = state < sizeof(states) / sizeof(states[0]) ? states[state] : "unknown";
    report->send_blocks = 1U << prm_get(context, PRM_QPC_LOG_SQ_SIZE);
    report->receive_entries = query->iface->mlx5.rc.rx_count;
    report->has_record = !prm_get(context, PRM_QPC_NO_RECORD);
    finish(query, 0);
}

static query_t *find(weft_mlx5_card_t *card, uint64_t id)
{
    weft_list_each (node, &card->queries)
        if (weft_container_of(node, query_t, node)->id == id)
            return weft_container_of(node, query_t, node);
    return NULL;
}

static void readable(weft_watch_t *watch, uint32_t events)
{
    weft_mlx5_card_t *card = weft_container_of(watch, weft_mlx5_card_t, answers_watch);
    uint64_t words[1 + PRM_QUEUE_BYTES / sizeof(uint64_t)]; /* the id, and then the answer */
    int error = mlx5dv_devx_get_async_cmd_comp(card->answers, (void *)words, sizeof(words));
    query_t *query = error ? NULL : find(card, words[0]);

    if (query)
        take_answer(query, (const uint8_t *)&words[1]);
    if (!error || (error != EIO && !(events & (EPOLLHUP | EPOLLERR))))
        return;
    /* The device has been removed. */
    weft_watch_remove(card->ib->env, watch);
    weft_list_each (node, &card->queries)
        if (weft_container_of(node, query_t, node)->id)
            finish(weft_container_of(node, query_t, node), -ENODEV);
}

/* Under the dispatcher's lock, so that the answer cannot come before the query is on the list. */
static int ask(weft_mlx5_devx_link_t *link, uint64_t request, query_t **result)
{
    weft_mlx5_devx_iface_t *iface = weft_mlx5_devx_iface(link->mlx5.rc.tl.iface);
    weft_mlx5_card_t *card = iface->card;
    uint8_t command[PRM_HEAD_BYTES] = {0};
    query_t *query = malloc(sizeof(*query));
    int error;

    if (!query)
        return ENOMEM;
    *query = (query_t){
        .id = ++card->last_query,
        .iface = iface,
        .report = {sizeof(query->report), request, .state = "", .qp_num = link->mlx5.rc.tl.qp_num}};
    prm_set(command, PRM_OPCODE, PRM_QUERY_QP);
    prm_set(command, PRM_NUMBER, query->report.qp_num);
    error = mlx5dv_devx_obj_query_async(link->qp, command, sizeof(command), PRM_QUEUE_BYTES,
                                        query->id, card->answers);
    if (error) {
        free(query);
        return error;
    }
    weft_list_append(&card->queries, &query->node);
    *result = query;
    return 0;
}

int weft_mlx5_query_qp(weft_tl_link_t *tl, uint64_t request, weft_mlx5_qp_handler_t handler,
                       void *arg)
{
    weft_mlx5_card_t *card = weft_mlx5_card_of(tl->iface->device);
    weft_mlx5_devx_link_t *link = weft_mlx5_devx_link(weft_rc_link(tl));
    query_t *query = NULL;
    int error;

    if (weft_mlx5_require(card, WEFT_MLX5_ASYNC))
        return -EOPNOTSUPP;
    if (!tl->iface->ops->qp_state)
        return weft_fail(-EOPNOTSUPP,
                         "%s: this call needs DevX queues, which the worker was refused "
                         "(WEFT_MLX5_DEVX=on shows why)",
                         card->ib->name);
    if (!link->qp)
        return weft_fail(-ENOTCONN,
                         "the endpoint has no queue pair: it is connecting, or has ended");
    weft_async_lock(card->ib->env);
    error = ask(link, request, &query);
    if (!error) {
        query->handler = handler;
        query->arg = arg;
        weft_task_init_callback(&query->task, tl->iface->worker->queue, run_handler);
    }
    weft_async_unlock(card->ib->env);
    errno = error;
    return error ? weft_ib_fail(card->ib, "query a queue pair") : 0;
}

const char *weft_mlx5_qp_state(weft_tl_link_t *tl)
{
    weft_mlx5_devx_link_t *link = weft_mlx5_devx_link(weft_rc_link(tl));
    weft_env_t *env = tl->iface->worker->env;
    const char *state;

    weft_async_lock(env);
    state = link->state;
    if (link->qp && !link->ask && !ask(link, 0, &link->ask))
        link->ask->link = link;
    weft_async_unlock(env);
    return state ? state : "";
}

void weft_mlx5_queries_forget_link(weft_mlx5_devx_link_t *link)
{
    weft_env_t *env = link->mlx5.rc.tl.iface->worker->env;

    weft_async_lock(env);
    if (link->ask)
        discard(link->ask);
    weft_async_unlock(env);
}

void weft_mlx5_queries_forget_iface(weft_mlx5_devx_iface_t *iface)
{
    weft_async_lock(iface->card->ib->env);
    weft_list_each (node, &iface->card->queries) {
        query_t *query = weft_container_of(node, query_t, node);

        if (query->iface != iface)
            continue;
        if (query->handler)
            weft_task_cancel(&query->task);
        discard(query);
    }
    weft_async_unlock(iface->card->ib->env);
}

int weft_mlx5_queries_open(weft_mlx5_card_t *card)
{
    card->answers = mlx5dv_devx_create_cmd_comp(card->ib->verbs);
    if (!card->answers || fcntl(card->answers->fd, F_SETFL, O_NONBLOCK))
        return weft_fail_errno("make a channel for asynchronous commands");
    return weft_watch_add(card->ib->env, &card->answers_watch, card->answers->fd, EPOLLIN,
                          readable);
}

void weft_mlx5_queries_close(weft_mlx5_card_t *card)
{
    weft_watch_remove(card->ib->env, &card->answers_watch);
    if (card->answers)
        mlx5dv_devx_destroy_cmd_comp(card->answers);
}
