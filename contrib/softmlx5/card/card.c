/* Gives a card its addresses, and carries its reports and events. */
#include "card/card.h"
#include "base/table.h"
#include "base/util.h"

#include <endian.h>
#include <errno.h>
#include <rdma/ib_user_verbs.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { MISUSES_SHOWN = 20 };

static struct sm_table lids = {.first = 2, .last = 0xbfff};

static void add_gid(struct sm_card *card, const uint8_t raw[16])
{
    struct sm_gid *entry = &card->gids[card->gid_count++];

    memcpy(entry->gid.raw, raw, sizeof(entry->gid));
    entry->type = card->profile.roce ? IBV_GID_TYPE_ROCE_V1 : IBV_GID_TYPE_IB;
    if (card->profile.roce)
        card->gids[card->gid_count++] = (struct sm_gid){entry->gid, IBV_GID_TYPE_ROCE_V2};
}

bool sm_card_init(struct sm_card *card, int index, const struct sm_card_profile *profile,
                  struct sm_console *console)
{
    union ibv_gid link_local;

    *card = (struct sm_card){.profile = *profile, .console = console, .mtu = profile->mtu};
    card->lid = sm_table_add(&lids, card);
    if (!card->lid)
        return false;
    snprintf(card->name, sizeof(card->name), "mlx5_%d", index);
    if (!card->mtu)
        card->mtu = profile->roce ? IBV_MTU_1024 : IBV_MTU_4096;
    sm_list_init(&card->listeners);
    sm_list_init(&card->qps);
    sm_list_init(&card->cqs);
    sm_list_init(&card->srqs);

    /* The EUI-64 of a locally administered MAC address that ends in the LID. */
    card->guid = htobe64(0x005d35fffe000000 | card->lid);
    link_local.global.subnet_prefix = htobe64(0xfe80ULL << 48);
    link_local.global.interface_id = card->guid;
    add_gid(card, link_local.raw);
    for (uint32_t i = 0; profile->roce && i < profile->address_count; i++)
        add_gid(card, profile->addresses[i]);
    return true;
}

void sm_card_cleanup(struct sm_card *card)
{
    sm_table_remove(&lids, card->lid);
}

bool sm_card_has_gid(const struct sm_card *card, const uint8_t gid[16])
{
    for (uint32_t i = 0; i < card->gid_count; i++)
        if (memcmp(card->gids[i].gid.raw, gid, sizeof(union ibv_gid)) == 0)
            return true;
    return false;
}

bool sm_gid_is_ipv4(const uint8_t gid[16])
{
    static const uint8_t prefix[12] = {[10] = 0xff, [11] = 0xff};

    return memcmp(gid, prefix, sizeof(prefix)) == 0;
}

__attribute__((format(printf, 3, 0))) static void report(struct sm_card *card, const char *kind,
                                                         const char *format, va_list arguments)
{
    char line[400];
    int used = snprintf(line, sizeof(line), "%s: %s", card->name, kind);

    vsnprintf(line + used, sizeof(line) - used, format, arguments);
    card->console->print(card->console, SM_OP_REPORT, line);
}

void sm_misuse(struct sm_card *card, const char *format, ...)
{
    va_list arguments;

    if (++card->counters[SM_MISUSES] > MISUSES_SHOWN && !card->console->verbose)
        return;
    va_start(arguments, format);
    report(card, "misuse: ", format, arguments);
    va_end(arguments);
}

int sm_refuse_private(struct sm_card *card, uint64_t address)
{
    sm_misuse(card, "the memory at %#llx is private, and the card reaches only dma-bufs",
              (unsigned long long)address);
    return EFAULT;
}

int sm_explain(struct sm_card *card, int result, const char *format, ...)
{
    va_list arguments;

    if (card->console->verbose) {
        va_start(arguments, format);
        report(card, "", format, arguments);
        va_end(arguments);
    }
    return result;
}

void sm_listen(struct sm_listener *listener, struct sm_list *listeners, struct sm_channel *channel,
               uint64_t cookie)
{
    if (!channel)
        return;
    *listener = (struct sm_listener){.channel = sm_channel_hold(channel), .cookie = cookie};
    sm_list_append(listeners, &listener->link);
}

uint32_t sm_unlisten(struct sm_listener *listener)
{
    if (!listener->channel)
        return listener->posted;
    if (listener->posted)
        listener->posted -= sm_channel_withdraw(listener->channel, listener->cookie);
    sm_list_remove(&listener->link);
    sm_channel_release(listener->channel);
    listener->channel = NULL;
    return listener->posted;
}

void sm_raise(struct sm_list *listeners, enum ibv_event_type type)
{
    sm_list_each (node, listeners) {
        struct sm_listener *listener = sm_container(node, struct sm_listener, link);
        /* A completion channel takes the cookie alone, which comes first. */
        struct ib_uverbs_async_event_desc event = {.element = listener->cookie, .event_type = type};

        if (listener->hear) {
            listener->hear(listener, type);
            continue;
        }
        listener->posted++;
        sm_channel_post(listener->channel, &event);
    }
}
