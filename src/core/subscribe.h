/* The application's subscriptions to device events. */
#ifndef WEFT_CORE_SUBSCRIBE_H
#define WEFT_CORE_SUBSCRIBE_H

#include <weft/weft.h>

void weft_subscriptions_cancel(weft_worker_t *worker);

#endif
