/* Packs and parses greetings and their answers. */
#include "core/wireup/greeting.h"

#include "ip/ip.h"
#include "ip/line.h"

static const uint8_t magic[8] = {'w', 'e', 'f', 't', 'm', 'e', 't', 1};

size_t weft_greeting_pack(const weft_greeting_t *greeting, uint8_t bytes[WEFT_MAX_GREETING])
{
    uint8_t *at = bytes;

    weft_pack_bytes(&at, magic, sizeof(magic));
    weft_pack(&at, greeting->tick, 8);
    weft_pack(&at, greeting->purpose, 1);
    weft_pack(&at, greeting->data.iov_len, 2);
    weft_copy(at, greeting->data.iov_base, greeting->data.iov_len);
    return WEFT_GREETING_HEAD + greeting->data.iov_len;
}

weft_greeting_t weft_greeting_parse(const uint8_t *bytes)
{
    const uint8_t *at = bytes + sizeof(magic);
    weft_greeting_t greeting;

    greeting.tick = weft_unpack(&at, 8);
    greeting.purpose = weft_unpack(&at, 1);
    greeting.data.iov_len = weft_unpack(&at, 2);
    greeting.data.iov_base = (void *)at;
    return greeting;
}

size_t weft_greeting_measure(const uint8_t *bytes, size_t have)
{
    if (memcmp(bytes, magic, have < sizeof(magic) ? have : sizeof(magic)) != 0)
        return 0;
    return WEFT_GREETING_HEAD +
           (have < WEFT_GREETING_HEAD ? 0 : weft_greeting_parse(bytes).data.iov_len);
}

bool weft_greeting_answer(int fd, const weft_env_t *env, const uint8_t *proof)
{
    uint8_t answer[WEFT_ANSWER] = {0}, *at = answer;

    weft_pack_bytes(&at, magic, sizeof(magic));
    weft_pack(&at, weft_line_tick(env), 8);
    if (proof)
        weft_pack_bytes(&at, proof, WEFT_NAME_SECRET);
    return weft_line_send(fd, answer, sizeof(answer));
}

bool weft_greeting_is_answer(const uint8_t *answer, const uint8_t *proof, uint64_t *tick)
{
    const uint8_t *at = answer + sizeof(magic);

    *tick = weft_unpack(&at, 8);
    return weft_ip_same_secret(at, proof, WEFT_NAME_SECRET) &&
           memcmp(answer, magic, sizeof(magic)) == 0;
}

bool weft_greeting_accept(int fd, const weft_worker_t *worker, uint64_t ticket)
{
    uint8_t ruling[WEFT_MAX_RULING], *at = ruling;

    weft_pack(&at, WEFT_RULES_ACCEPT, 1);
    weft_pack(&at, 8 + worker->address.length, 2);
    weft_pack(&at, ticket, 8);
    weft_pack_bytes(&at, worker->address.bytes, worker->address.length);
    return weft_line_send(fd, ruling, (size_t)(at - ruling));
}

bool weft_greeting_reject(int fd, const char *why)
{
    uint8_t ruling[WEFT_RULING_HEAD + WEFT_TL_WHY], *at = ruling;
    size_t length = strnlen(why, WEFT_TL_WHY);

    weft_pack(&at, WEFT_RULES_REJECT, 1);
    weft_pack(&at, length, 2);
    weft_pack_bytes(&at, why, length);
    return weft_line_send(fd, ruling, (size_t)(at - ruling));
}
