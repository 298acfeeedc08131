/* Checks, starts and cancels subscriptions. */
#include "core/subscribe.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"
#include "core/ep/worker.h"

typedef struct card_name {
    char text[sizeof(((weft_tl_device_t *)0)->name)];
} card_name_t;

struct weft_subscription {
    weft_waiter_t waiter;
    weft_worker_t *worker;
    weft_list_t node; /* in that */
    weft_event_handler_t handler;
    void *arg;
    card_name_t card;
};

/* Events belong to a card, so "mlx5_0:1" stands for "mlx5_0". */
static card_name_t card_of(const char *device)
{
    card_name_t card;

    snprintf(card.text, sizeof(card.text), "%.*s", (int)strcspn(device, ":"), device);
    return card;
}

static int check_key(const weft_context_t *context, weft_event_type_t type, const char *device)
{
    char known[WEFT_TL_WHY] = "";

    if (type > WEFT_EVENT_DEVICE_FATAL)
        return weft_fail(-EINVAL, "%d is not a WEFT_EVENT_* type", (int)type);
    if (!device)
        return 0;
    for (size_t i = 0; i < context->devices.count; i++) {
        const weft_tl_device_t *entry = context->devices.all[i];

        if (!(entry->caps & WEFT_CAP_EVENTS) || strstr(known, entry->name))
            continue;
        if (strcmp(card_of(entry->name).text, card_of(device).text) == 0)
            return 0;
        weft_append(known, sizeof(known), "%s%s", known[0] ? ", " : "", entry->name);
    }
    return weft_fail(-ENODEV, "'%.100s' is not a device that raises events; those are: %s", device,
                     known[0] ? known : "none");
}

static void fired(weft_waiter_t *waiter, const weft_event_t *event)
{
    weft_subscription_t *subscription = weft_container_of(waiter, weft_subscription_t, waiter);

    subscription->handler(subscription->arg, event);
}

int weft_event_subscribe(weft_worker_t *worker, const weft_event_params_t *given,
                         weft_subscription_t **result)
{
    weft_subscription_t *subscription;
    weft_event_params_t params;
    int status = weft_params_read(&params, sizeof(params), given, "weft_event_params_t");

    if (status)
        return status;
    if (!params.handler || !result || params.flags & ~(uint32_t)WEFT_EVENT_REPEAT)
        return weft_fail(-EINVAL, "weft_event_subscribe needs a handler, a place for the "
                                  "subscription, and no flag but WEFT_EVENT_REPEAT");
    status = check_key(worker->context, params.type, params.device);
    if (status)
        return status;
    subscription = calloc(1, sizeof(*subscription));
    if (!subscription)
        return weft_fail(-ENOMEM, "out of memory for a subscription");
    subscription->handler = params.handler;
    subscription->arg = params.arg;
    subscription->waiter.key = (weft_event_t){params.type, NULL, params.resource};
    if (params.device) {
        subscription->card = card_of(params.device);
        subscription->waiter.key.device = subscription->card.text;
    }
    subscription->waiter.repeat = params.flags & WEFT_EVENT_REPEAT;
    subscription->waiter.fired = fired;
    subscription->worker = worker;
    WEFT_ENTER(worker);
    weft_list_append(&worker->subscriptions, &subscription->node);
    weft_waiter_add(worker->tl.env, &worker->queue, &subscription->waiter);
    *result = subscription;
    return 0;
}

void weft_event_cancel(weft_subscription_t *subscription)
{
    if (!subscription)
        return;
    WEFT_ENTER(subscription->worker);
    weft_waiter_cancel(&subscription->waiter);
    weft_list_remove(&subscription->node);
    free(subscription);
}

void weft_subscriptions_cancel(weft_worker_t *worker)
{
    weft_list_each (node, &worker->subscriptions)
        weft_event_cancel(weft_container_of(node, weft_subscription_t, node));
}

int weft_event_forget(weft_context_t *context, const weft_event_t *event)
{
    card_name_t card;
    int status;

    if (!event || !event->device || event->resource == WEFT_ANY_RESOURCE)
        return weft_fail(-EINVAL, "weft_event_forget needs an event with its device and resource");
    status = check_key(context, event->type, event->device);
    if (status)
        return status;
    card = card_of(event->device);
    weft_event_unlatch(&context->env, &(weft_event_t){event->type, card.text, event->resource});
    return 0;
}
