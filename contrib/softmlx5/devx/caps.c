/* The firmware commands that describe the card and its port. */
#include "base/util.h"
#include "devx/devx.h"

enum {
    ALL_PAGING = 0x3f,
    UD_PAGING = 0x21, /* send, and shared receive */
    ALL_ATOMICS = 0xf,
    ATOMIC_SIZES = 4 | 8,
};

static void general(uint8_t *caps, const struct sm_card *card)
{
    static const uint32_t always[] = {PRM_CAP_HAS_GENERAL_2,
                                      PRM_CAP_LONG_TRANSLATIONS,
                                      PRM_CAP_PORTS,
                                      PRM_CAP_CQE_VERSION,
                                      PRM_CAP_SCATTER_TO_CQE,
                                      PRM_CAP_IGNORE_OVERRUN,
                                      PRM_CAP_XRC,
                                      PRM_CAP_UD,
                                      PRM_CAP_RC,
                                      PRM_CAP_SHORT_ADDRESSES};

    for (size_t i = 0; i < SM_COUNT(always); i++)
        prm_set(caps, always[i], 1);
    prm_set(caps, PRM_CAP_VHCA_ID, card->lid);
    prm_set(caps, PRM_CAP_LOG_SRQ_SIZE, sm_log2(SM_MAX_QUEUE));
    prm_set(caps, PRM_CAP_LOG_QP_SIZE, sm_log2(SM_MAX_QUEUE));
    prm_set(caps, PRM_CAP_LOG_CQ_SIZE, sm_log2(SM_MAX_CQ));
    prm_set(caps, PRM_CAP_LOG_QPS, sm_log2(SM_MAX_OBJECTS));
    prm_set(caps, PRM_CAP_LOG_CQS, sm_log2(SM_MAX_OBJECTS));
    prm_set(caps, PRM_CAP_LOG_RMPS, sm_log2(SM_MAX_OBJECTS));
    prm_set(caps, PRM_CAP_LOG_READS_OUT, sm_log2(SM_MAX_READS));
    prm_set(caps, PRM_CAP_LOG_READS_IN, sm_log2(SM_MAX_READS));
    prm_set(caps, PRM_CAP_DC, !card->profile.no_dc);
    prm_set(caps, PRM_CAP_DC_ON_BOND, !card->profile.no_dc);
    prm_set(caps, PRM_CAP_LOG_DC_READS_OUT, sm_log2(SM_MAX_READS));
    prm_set(caps, PRM_CAP_LOG_DC_READS_IN, sm_log2(SM_MAX_READS));
    prm_set(caps, PRM_CAP_LOG_MESSAGE, sm_log2(card->profile.max_message));
    prm_set(caps, PRM_CAP_LOG_BLUEFLAME, sm_log2(2 * SM_BLUEFLAME_SIZE));
    prm_set(caps, PRM_CAP_BLUEFLAME, !card->profile.no_blueflame);
    prm_set(caps, PRM_CAP_ECE, card->profile.ece);
    prm_set(caps, PRM_CAP_AFFINITY, card->profile.bond);
    prm_set(caps, PRM_CAP_BOND_PORTS, card->profile.bond ? SM_BOND_PORTS : 0);
    prm_set(caps, PRM_CAP_ETHERNET, card->profile.roce);
    prm_set(caps, PRM_CAP_ROCE, card->profile.roce);
    prm_set(caps, PRM_CAP_ATOMICS, !card->profile.no_atomics);
    prm_set(caps, PRM_CAP_PAGING, sm_card_pages(card));
}

static void paging_scheme(uint8_t *scheme, const struct sm_card *card)
{
    prm_set(scheme, PRM_ODP_RC, ALL_PAGING);
    prm_set(scheme, PRM_ODP_XRC, ALL_PAGING);
    prm_set(scheme, PRM_ODP_UD, UD_PAGING);
    prm_set(scheme, PRM_ODP_DC, card->profile.no_dc || card->profile.no_dc_odp ? 0 : ALL_PAGING);
}

static void paging(uint8_t *caps, const struct sm_card *card)
{
    if (!sm_card_pages(card))
        return;
    prm_set(caps, PRM_ODP_BY_MEMORY, !card->profile.no_devx_odp);
    /* libmlx5 and the kernel read the first scheme, whichever is in force. */
    paging_scheme(caps + PRM_ODP_BY_QP_AT, card);
    if (!card->profile.no_devx_odp)
        paging_scheme(caps + PRM_ODP_BY_MEMORY_AT, card);
}

static void atomics(uint8_t *caps, const struct sm_card *card)
{
    if (card->profile.no_atomics)
        return;
    prm_set(caps, PRM_ATOMIC_HOST_ORDER, 1);
    prm_set(caps, PRM_ATOMIC_HAS_HOST_ORDER, 1);
    prm_set(caps, PRM_ATOMIC_OPERATIONS, ALL_ATOMICS);
    prm_set(caps, PRM_ATOMIC_SIZES, ATOMIC_SIZES);
    prm_set(caps, PRM_ATOMIC_DC_SIZES, ATOMIC_SIZES); /* UCX takes the sizes that both have */
}

/* The page of something that the card lacks is all zeros. */
int sm_fw_query_caps(struct sm_command *command)
{
    const struct sm_card *card = command->card;
    uint64_t page = prm_get(command->in, PRM_MODIFIER) / 2;
    uint8_t *caps = command->out + PRM_CAPS_AT;

    if (page == PRM_PAGE_GENERAL) {
        general(caps, card);
    } else if (page == PRM_PAGE_ODP) {
        paging(caps, card);
    } else if (page == PRM_PAGE_ATOMIC) {
        atomics(caps, card);
    } else if (page == PRM_PAGE_GENERAL_2 && card->profile.no_dbr_qps) {
        prm_set(caps, PRM_CAP2_NO_RECORD, 1);
        prm_set(caps, PRM_CAP2_LOG_NO_RECORD_QPS, sm_log2(card->profile.no_dbr_qps));
    }
    return 0;
}

int sm_fw_query_vport(struct sm_command *command)
{
    const struct sm_card *card = command->card;

    if (card->profile.roce)
        return sm_refuse(command, PRM_BAD_OPCODE, "the port is not InfiniBand");
    prm_set(command->out, PRM_VPORT_STATE, sm_card_is_up(card) ? IBV_PORT_ACTIVE : IBV_PORT_DOWN);
    prm_set(command->out, PRM_VPORT_GUID, be64toh(card->guid));
    prm_set(command->out, PRM_VPORT_LID, card->lid);
    return 0;
}

int sm_fw_query_lag(struct sm_command *command)
{
    prm_set(command->out, PRM_LAG_STATE, command->card->profile.bond);
    return 0;
}
