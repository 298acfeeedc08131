/*
 * An endpoint's peers: its connections, each made on first use.
 *
 * One that has ended stays for as long as it has to say so, or messages from it wait. Once an
 * operation has failed with it, the next one makes another with the same id.
 */
#include "ofi/peer.h"

#include <endian.h>

/* The oldest peer with an id, or the next one after `after`. */
static ofi_peer_t *find(const ofi_ep_t *ep, uint64_t id, const ofi_peer_t *after)
{
    weft_hash_node_t *node = weft_hash_find(&ep->by_id, id, after ? &after->by_id : NULL);

    return node ? weft_container_of(node, ofi_peer_t, by_id) : NULL;
}

/* The oldest that works, so that messages keep their order; or else the newest. */
static ofi_peer_t *current(const ofi_ep_t *ep, uint64_t id)
{
    ofi_peer_t *best = NULL;

    for (ofi_peer_t *peer = find(ep, id, NULL); peer; peer = find(ep, id, peer))
        if (!peer->inbound && (!best || best->ended))
            best = peer;
    return best;
}

/* Without memory for the table, each operation just takes the long way. */
static void keep_at_hand(ofi_ep_t *ep, ofi_peer_t *peer)
{
    uint64_t id = peer->by_id.key;
    const ofi_av_t *av = ep->av;

    if (peer->ended || (ep->directed && (find(ep, id, NULL) != peer || find(ep, id, peer))))
        return;
    if (ep->address_count < av->size) {
        ofi_peer_t **table = reallocarray(ep->by_address, av->size, sizeof(void *));

        if (!table)
            return;
        while (ep->address_count < av->size)
            table[ep->address_count++] = NULL;
        ep->by_address = table;
    }
    for (ofi_av_entry_t *entry = ofi_av_find(av, id, NULL); entry;
         entry = ofi_av_find(av, id, entry))
        ep->by_address[entry->index] = peer;
}

static void retire(ofi_ep_t *ep, ofi_peer_t *peer)
{
    weft_list_remove(&peer->retired_node);
    weft_list_append(ep->retired.next, &peer->retired_node); /* first, for the next sweep */
}

/* Follows any change to the peers with an id. */
static void reconsider(ofi_ep_t *ep, uint64_t id)
{
    for (ofi_av_entry_t *entry = ofi_av_find(ep->av, id, NULL); entry;
         entry = ofi_av_find(ep->av, id, entry))
        if (entry->index < ep->address_count)
            ep->by_address[entry->index] = NULL;
    for (ofi_peer_t *peer = find(ep, id, NULL); peer; peer = find(ep, id, peer))
        if (peer->ended || peer->removed)
            retire(ep, peer);
}

/* ---- Making them ---- */

ofi_peer_t *ofi_peer_add(ofi_ep_t *ep, weft_ep_t *connection, uint64_t id, bool inbound)
{
    const ofi_peer_t *before = current(ep, id);
    ofi_peer_t *peer = malloc(sizeof(*peer));

    if (!peer) {
        weft_ep_close(connection, WEFT_CLOSE_FORCE, NULL);
        return NULL;
    }
    /* Its first inject does not wait for the connection. */
    *peer = (ofi_peer_t){.ep = connection, .refused_since = 1, .inbound = inbound};
    peer->renewed = before && before->ended;
    peer->suspect = peer->renewed && !before->left;
    ofi_keys_init(&peer->keys);
    weft_list_init(&peer->retired_node);
    weft_list_append(&ep->peers, &peer->node);
    weft_hash_add(&ep->by_id, &peer->by_id, id);
    weft_ep_set_user_data(connection, peer);
    reconsider(ep, id);
    ep->peer_added(ep, id);
    return peer;
}

static bool id_of(weft_ep_t *connection, uint64_t *id)
{
    weft_ep_info_t info = {.size = sizeof(info)};

    return weft_ep_query(connection, &info) == 0 &&
           weft_address_id(info.peer_address, info.peer_address_length, id) == 0;
}

ofi_peer_t *ofi_peer_of(ofi_ep_t *ep, weft_ep_t *connection)
{
    ofi_peer_t *peer = weft_ep_user_data(connection);
    uint64_t id;

    if (peer || !id_of(connection, &id) || weft_ep_adopt(connection))
        return peer;
    return ofi_peer_add(ep, connection, id, false);
}

fi_addr_t ofi_peer_address(ofi_ep_t *ep, weft_ep_t *from)
{
    const ofi_peer_t *peer = from ? ofi_peer_of(ep, from) : NULL;
    const ofi_av_entry_t *entry = peer ? ofi_av_find(ep->av, peer->by_id.key, NULL) : NULL;

    return entry ? entry->index : FI_ADDR_NOTAVAIL;
}

static int connect_to(ofi_ep_t *ep, const ofi_av_entry_t *entry, ofi_peer_t **peer)
{
    weft_ep_params_t params = {.size = sizeof(params)};
    uint64_t own_id = htole64(ofi_address_id(&ep->address));
    weft_ep_t *connection;
    char host[OFI_HOST];
    int status;

    if (ofi_is_place(&entry->address)) {
        params.host = host;
        params.port = ofi_place_split(&entry->address, host);
        params.private_data = &own_id;
        params.private_length = sizeof(own_id);
    } else {
        params.address = &entry->address;
        params.address_length = sizeof(entry->address);
    }
    status = weft_ep_create(ep->worker, &params, &connection);
    if (status) {
        ofi_complain(status, weft_last_error());
        return status;
    }
    *peer = ofi_peer_add(ep, connection, entry->by_id.key, false);
    return *peer ? 0 : -FI_ENOMEM;
}

/* ---- Choosing one ---- */

static int choose(ofi_ep_t *ep, const ofi_av_entry_t *entry, ofi_peer_t **peer)
{
    int status;

    *peer = current(ep, entry->by_id.key);
    status = *peer && !(*peer)->told ? 0 : connect_to(ep, entry, peer);
    if (!status)
        keep_at_hand(ep, *peer);
    return status;
}

int ofi_peer_meet(ofi_ep_t *ep, fi_addr_t address, ofi_peer_t **peer)
{
    const ofi_av_entry_t *entry;

    if (!ep->enabled)
        return -FI_EOPBADSTATE;
    entry = ofi_av_at(ep->av, address);
    return entry ? choose(ep, entry, peer) : -FI_EINVAL;
}

int ofi_peer_source(ofi_ep_t *ep, uint64_t id, weft_tag_filter_t *filter)
{
    const ofi_av_entry_t *entry = ofi_av_find(ep->av, id, NULL);
    ofi_peer_t *best = current(ep, id);
    int status;

    for (const ofi_peer_t *peer = find(ep, id, NULL); peer; peer = find(ep, id, peer)) {
        filter->from = peer->ep;
        if ((peer != best || peer->ended) && weft_tag_probe(ep->worker, filter, NULL, NULL) == 0)
            return 0;
    }
    if (!entry || (best && best->left))
        return WEFT_PENDING;
    status = choose(ep, entry, &best);
    if (!status)
        filter->from = best->ep;
    return status;
}

/* ---- Their end ---- */

bool ofi_peer_check(ofi_ep_t *ep, ofi_peer_t *peer)
{
    weft_ep_info_t info = {.size = sizeof(info)};
    bool absent;

    if (peer->ended || weft_ep_query(peer->ep, &info) || !info.status)
        return peer->ended;
    /* One that closes before it has accepted the connection has no way to say so. */
    absent =
        !info.segments_received && (info.status == -ECONNREFUSED || info.status == -ECONNRESET);
    peer->left = info.status == -ESHUTDOWN || (absent && !peer->suspect);
    peer->told = info.status == -ESHUTDOWN; /* that is no failure, so a send may just try anew */
    peer->ended = true;
    reconsider(ep, peer->by_id.key);
    return true;
}

void ofi_peer_failed(ofi_ep_t *ep, ofi_peer_t *peer)
{
    peer->told = ofi_peer_check(ep, peer);
}

bool ofi_peer_left(ofi_ep_t *ep, weft_ep_t *source)
{
    ofi_peer_t *peer = weft_ep_user_data(source);

    if (!peer || !ofi_peer_check(ep, peer))
        return false;
    peer->told |= !peer->left;
    return peer->left;
}

void ofi_peer_remove(ofi_ep_t *ep, const ofi_av_entry_t *entry)
{
    uint64_t id = entry->by_id.key;

    if (entry->index < ep->address_count)
        ep->by_address[entry->index] = NULL;
    if (ofi_av_find(ep->av, id, NULL))
        return;
    for (ofi_peer_t *peer = find(ep, id, NULL); peer; peer = find(ep, id, peer))
        peer->removed = !peer->inbound; /* that one is for its caller to end */
    reconsider(ep, id);
    ofi_peers_sweep(ep);
}

static void free_peer(ofi_ep_t *ep, ofi_peer_t *peer)
{
    weft_hash_remove(&ep->by_id, &peer->by_id);
    weft_list_remove(&peer->node);
    ofi_keys_free(&peer->keys);
    free(peer);
}

/* A receive sees one connection, so a peer that is inserted again must not get a second. */
static bool is_needed(const ofi_ep_t *ep, const ofi_peer_t *peer)
{
    uint64_t id = peer->by_id.key;
    bool listed = ofi_av_find(ep->av, id, NULL);

    return peer->ended ? listed && peer == current(ep, id) : listed || ep->directed;
}

static bool is_busy(const ofi_ep_t *ep, const ofi_peer_t *peer)
{
    return peer->users || (peer->ended && !peer->quiescent) ||
           weft_tag_probe(ep->worker, &(weft_tag_filter_t){peer->ep, 0, 0}, NULL, NULL) == 0;
}

/* It stops at the first that is busy, which goes to the back: so each sweep costs little. */
void ofi_peers_sweep(ofi_ep_t *ep)
{
    for (weft_list_t *node; (node = weft_list_pop(&ep->retired));) {
        ofi_peer_t *peer = weft_container_of(node, ofi_peer_t, retired_node);

        if (is_needed(ep, peer)) {
            peer->removed = false;
        } else if (is_busy(ep, peer)) {
            weft_list_append(&ep->retired, node);
            return;
        } else {
            /* The other side may go on sending, unless it has a connection of its own for that. */
            weft_ep_set_user_data(peer->ep, NULL);
            weft_ep_close(peer->ep, ofi_is_place(&ep->address) ? 0 : WEFT_CLOSE_LOCAL, NULL);
            free_peer(ep, peer);
        }
    }
}

void ofi_peers_free(ofi_ep_t *ep)
{
    weft_list_each (node, &ep->peers)
        free_peer(ep, weft_container_of(node, ofi_peer_t, node));
    weft_hash_free(&ep->by_id);
    free(ep->by_address);
}
