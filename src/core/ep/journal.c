/*
 * Copies the segments of a lane, and sends them again on its next link.
 *
 * An entry's place follows from its segment's number. So a short send fills it first, and has
 * nothing to undo if the link refuses. Without memory for a copy, the entry is marked as lost,
 * which matters only if the link then fails.
 */
#include "core/ep/journal.h"

#include <errno.h>
#include <stdlib.h>

#include "core/ep/end.h"

enum {
    SHORT = 56,
    FIRST_ENTRIES = 1,
    ASK_ENTRIES = 256, /* so many segments, or so many bytes, are followed by an ASK */
    ASK_BYTES = 256 << 10,
    MAX_ENTRIES = 1 << 16, /* past these, a peer that does not answer gets no more */
    MAX_BYTES = 16 << 20,
    PART_HEAD = 8,
};

typedef struct weft_entry {
    uint32_t id, length;
    union {
        uint8_t bytes[SHORT];
        uint8_t *copy; /* of a longer one; NULL if it is lost */
    };
} entry_t;

static entry_t *entry_of(const weft_journal_t *journal, uint64_t number)
{
    return &journal->entries[number & journal->mask];
}

static uint64_t end_of(const weft_bond_t *bond)
{
    return bond->journal.keeping ? weft_lane_sent(&bond->ep->lane) : bond->journal.end;
}

static uint64_t capacity(const weft_journal_t *journal)
{
    return journal->entries ? journal->mask + 1 : 0;
}

static void set_limit(weft_journal_t *journal)
{
    uint64_t full = journal->first + capacity(journal), due = journal->asked + ASK_ENTRIES;

    journal->limit = full < due ? full : due;
}

/* Makes room for the entry after `end`. */
static bool extend(weft_journal_t *journal, uint64_t end)
{
    uint64_t count = capacity(journal) < FIRST_ENTRIES ? FIRST_ENTRIES : 2 * capacity(journal);
    entry_t *entries;

    if (end - journal->first < capacity(journal))
        return true;
    entries = malloc(count * sizeof(*entries));
    if (!entries)
        return false;
    for (uint64_t number = journal->first; journal->entries && number < end; number++)
        entries[number & (count - 1)] = *entry_of(journal, number);
    free(journal->entries);
    journal->entries = entries;
    journal->mask = count - 1;
    return true;
}

static void drop_before(weft_journal_t *journal, uint64_t end)
{
    for (; journal->bytes && journal->first < end; journal->first++) {
        const entry_t *entry = entry_of(journal, journal->first);

        if (entry->length > SHORT) {
            journal->bytes -= entry->length;
            free(entry->copy);
        }
    }
    journal->first = end;
}

/* Without `iov` the entry is lost, whatever its length was. */
static void write_entry(weft_journal_t *journal, uint64_t number, uint32_t id,
                        const struct iovec *iov, size_t count, size_t length)
{
    entry_t *entry = entry_of(journal, number);
    uint8_t *to = entry->bytes;

    entry->id = id;
    entry->length = iov ? (uint32_t)length : SHORT + 1;
    if (entry->length > SHORT) {
        to = entry->copy = iov ? malloc(length) : NULL;
        journal->bytes += entry->length;
        journal->unasked_bytes += entry->length;
    }
    if (to)
        weft_gather(to, iov, count);
}

/* ---- Keeping ---- */

static bool make_room(weft_bond_t *bond)
{
    weft_journal_t *journal = &bond->journal;
    uint64_t end = end_of(bond);
    bool room =
        end - journal->first < MAX_ENTRIES && journal->bytes < MAX_BYTES && extend(journal, end);

    if (end >= journal->asked + ASK_ENTRIES || journal->unasked_bytes >= ASK_BYTES ||
        (!room && !bond->asks)) {
        journal->asked = end;
        journal->unasked_bytes = 0;
        weft_bond_ask(bond);
    }
    set_limit(journal);
    return room;
}

static bool has_room(weft_tl_link_t *link)
{
    weft_bond_t *bond = weft_bond_need(link->owner);

    return !bond || make_room(bond);
}

static int keep(weft_tl_link_t *link, int status, uint32_t id, const struct iovec *iov,
                size_t count, size_t length)
{
    weft_bond_t *bond = link->owner->bond;

    if (status >= 0 && bond)
        write_entry(&bond->journal, end_of(bond) - 1, id, iov, count, length);
    return status;
}

static int sendv(weft_tl_link_t *link, uint32_t id, const struct iovec *iov, size_t count,
                 size_t length, uint32_t flags)
{
    if (!has_room(link))
        return -EAGAIN;
    return keep(link, link->iface->ops->sendv(link, id, iov, count, length, flags), id, iov, count,
                length);
}

__attribute__((noinline)) int weft_journal_send(weft_tl_link_t *link, uint32_t id, const void *data,
                                                size_t length, uint32_t flags)
{
    return sendv(link, id, &(struct iovec){(void *)data, length}, 1, length, flags);
}

static int send_one(weft_tl_link_t *link, uint32_t id, const void *data, size_t length,
                    uint32_t flags)
{
    const weft_ep_t *ep = link->owner;
    const weft_journal_t *journal = &ep->bond->journal;
    uint64_t number = link->sent + ep->lane.sent;
    entry_t *entry;

    if (__builtin_expect(number >= journal->limit || length > SHORT, 0))
        return weft_journal_send(link, id, data, length, flags);
    entry = entry_of(journal, number);
    entry->id = id;
    entry->length = (uint32_t)length;
    weft_copy_short(entry->bytes, data, length);
    return journal->send(link, id, data, length, flags);
}

static int room(weft_tl_link_t *link)
{
    return has_room(link) ? link->iface->ops->room(link) : -EAGAIN;
}

static void *reserve(weft_tl_link_t *link, size_t length)
{
    void *place = has_room(link) ? link->iface->ops->reserve(link, length) : NULL;

    if (link->owner->bond)
        link->owner->bond->journal.reserved = place;
    return place;
}

static void commit(weft_tl_link_t *link, uint32_t id, size_t length, uint32_t flags)
{
    weft_bond_t *bond = link->owner->bond;

    if (bond)
        write_entry(&bond->journal, end_of(bond), id,
                    &(struct iovec){(void *)bond->journal.reserved, length}, 1, length);
    link->iface->ops->commit(link, id, length, flags);
}

int weft_journal_send_zcopy(weft_tl_link_t *link, uint32_t id, const void *data, size_t length,
                            uint32_t lkey, uint32_t flags, weft_tl_completion_t *completion)
{
    const weft_tl_ops_t *ops = link->iface->ops;
    struct iovec bytes = {(void *)data, length};

    if (ops->recall)
        return ops->send_zcopy(link, id, data, length, lkey, flags, completion);
    if (!has_room(link))
        return -EAGAIN;
    return keep(link, ops->send_zcopy(link, id, data, length, lkey, flags, completion), id,
                flags & WEFT_TL_FOREIGN ? NULL : &bytes, 1, length);
}

void weft_journal_wrap(weft_tl_ops_t *ops)
{
    if (ops->recall)
        return;
    ops->send = send_one;
    ops->sendv = sendv;
    ops->room = room;
    ops->reserve = ops->reserve ? reserve : NULL;
    ops->commit = ops->commit ? commit : NULL;
}

void weft_journal_start(weft_bond_t *bond)
{
    weft_journal_t *journal = &bond->journal;
    const weft_tl_ops_t *ops = bond->ep->lane.link->iface->ops;

    journal->send = ops->send;
    journal->keeping = !ops->recall;
    journal->asked = journal->end;
    set_limit(journal);
}

void weft_journal_trim(weft_bond_t *bond, uint64_t count)
{
    weft_journal_t *journal = &bond->journal;
    uint64_t end = end_of(bond);

    if (count > journal->first)
        drop_before(journal, count < end ? count : end);
    set_limit(journal);
}

void weft_journal_shrink(weft_bond_t *bond)
{
    weft_journal_t *journal = &bond->journal;

    if (journal->first != end_of(bond))
        return;
    free(journal->entries);
    journal->entries = NULL;
    set_limit(journal);
}

/* ---- Taking over from a transport that keeps its own ---- */

typedef struct recalling {
    weft_journal_t *journal;
    uint64_t number; /* of the next that is shown */
} recalling_t;

/* PARTs come only before the journal's end, so they need not be counted exactly. */
static bool is_numbered(uint32_t id)
{
    return id != WEFT_ID_ASK && id != WEFT_ID_ACK && id != WEFT_ID_PART;
}

static void count_back(void *arg, uint32_t id, const void *data, size_t length)
{
    (void)data, (void)length;
    ((recalling_t *)arg)->number -= is_numbered(id);
}

static void take_over(void *arg, uint32_t id, const void *data, size_t length)
{
    recalling_t *recalling = arg;
    weft_journal_t *journal = recalling->journal;
    uint64_t number = recalling->number;

    recalling->number += is_numbered(id);
    if (!is_numbered(id) || (int64_t)(number - journal->end) < 0)
        return;
    if (number > journal->end) { /* the peer has all before it */
        drop_before(journal, journal->end);
        journal->first = journal->end = number;
    }
    if (extend(journal, number))
        write_entry(journal, journal->end++, id,
                    data ? &(struct iovec){(void *)data, length} : NULL, 1, length);
}

void weft_journal_stop(weft_bond_t *bond)
{
    weft_journal_t *journal = &bond->journal;
    weft_tl_link_t *link = bond->ep->lane.link;
    uint64_t sent = weft_lane_sent(&bond->ep->lane);
    recalling_t recalling = {journal, sent};

    journal->end = end_of(bond);
    journal->keeping = false;
    if (journal->end == sent)
        return;
    link->iface->ops->recall(link, count_back, &recalling);
    link->iface->ops->recall(link, take_over, &recalling);
    if (journal->end != sent) {
        drop_before(journal, journal->end);
        journal->first = journal->end = sent;
    }
}

void weft_journal_fill(weft_bond_t *bond, uint64_t number, struct iovec bytes)
{
    weft_journal_t *journal = &bond->journal;
    const entry_t *entry;

    if (number < journal->first || number >= journal->end)
        return;
    entry = entry_of(journal, number);
    if (entry->length <= SHORT || entry->copy)
        return;
    journal->bytes -= entry->length;
    write_entry(journal, number, entry->id, &bytes, 1, bytes.iov_len);
}

/* ---- Sending again ---- */

static const uint8_t *data_of(const entry_t *entry)
{
    return entry->length > SHORT ? entry->copy : entry->bytes;
}

bool weft_journal_reaches(const weft_bond_t *bond, uint64_t number)
{
    const weft_journal_t *journal = &bond->journal;

    if (number < journal->first || number > journal->end)
        return false;
    for (; number < journal->end; number++)
        if (!data_of(entry_of(journal, number)))
            return false;
    return true;
}

/* The new link may carry only shorter segments than the old. */
static int resend_part(weft_bond_t *bond, const entry_t *entry)
{
    size_t most = weft_lane_max_segment(&bond->ep->lane), left = entry->length - bond->resent_bytes;
    uint64_t head = htole64(entry->id | (uint64_t)entry->length << 32);
    struct iovec iov[] = {{&head, PART_HEAD},
                          {(void *)(data_of(entry) + bond->resent_bytes), left}};
    bool whole = !bond->resent_bytes && left <= most;

    if (!whole && left > most - PART_HEAD)
        iov[1].iov_len = most - PART_HEAD;
    if (weft_bond_send_aside(bond->ep, whole ? entry->id : WEFT_ID_PART, iov + whole, 2 - whole))
        return -EAGAIN;
    bond->resent_bytes = iov[1].iov_len == left ? 0 : bond->resent_bytes + (uint32_t)iov[1].iov_len;
    bond->resent += !bond->resent_bytes;
    return 0;
}

int weft_journal_resend(weft_bond_t *bond)
{
    while (bond->resent < bond->journal.end)
        if (resend_part(bond, entry_of(&bond->journal, bond->resent)))
            return -EAGAIN;
    return 0;
}

/* The first part's head stays in front of the data, to be compared with those of the others. */
static bool take_part(weft_bond_t *bond, const uint8_t *part, size_t length)
{
    uint64_t head = length < PART_HEAD ? UINT64_MAX : weft_load64(part, 0), total = head >> 32;

    if (total > WEFT_TL_MAX_SEGMENT || (uint32_t)head >= WEFT_ID_ASK ||
        (bond->parts && weft_load64(bond->parts, 0) != head) ||
        length - PART_HEAD > total - bond->part_bytes) {
        weft_ep_violation(bond->ep, "a PART that is malformed or out of turn");
        return false;
    }
    if (!bond->parts && !(bond->parts = malloc(PART_HEAD + total))) {
        weft_ep_end(bond->ep, -ENOMEM, "out of memory for a segment that was sent again", false);
        return false;
    }
    memcpy(bond->parts, part, PART_HEAD);
    memcpy(bond->parts + PART_HEAD + bond->part_bytes, part + PART_HEAD, length - PART_HEAD);
    bond->part_bytes += (uint32_t)(length - PART_HEAD);
    return bond->part_bytes == total;
}

void weft_on_part(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    weft_bond_t *bond = ep->bond;
    const weft_tl_handler_t *handler;
    uint8_t *whole;

    (void)arg;
    if (!bond) {
        weft_ep_violation(ep, "a PART on an endpoint that has never moved");
        return;
    }
    bond->signs++;
    if (!take_part(bond, data, length)) {
        ep->lane.received--;
        return;
    }
    whole = bond->parts;
    bond->parts = NULL;
    length = bond->part_bytes;
    bond->part_bytes = 0;
    handler = &(ep->closing ? ep->worker->table->closing : ep->worker->handlers)[whole[0]];
    handler->run(handler->arg, ep, whole + PART_HEAD, length);
    free(whole);
}
