/*
 * The 64-byte names of endpoints.
 *
 * MPI libraries keep FI_NAME_MAX bytes for a name, and a Weft address is longer. So a name only
 * says where to ask for the address, which a thread of its endpoint hands out: over an abstract
 * Unix socket within a network namespace, and over TCP beyond it. Each side shows a secret from
 * the name, so neither a stranger nor a process that has taken over the port is believed.
 */
#ifndef WEFT_OFI_NAME_H
#define WEFT_OFI_NAME_H

#include <netinet/in.h>
#include <pthread.h>
#include <stdbool.h>
#include <sys/un.h>

#include <weft/weft.h>

enum { OFI_NAME_VERSION = 2, OFI_SECRET = 12, OFI_NAME_IPS = 10, OFI_WHY = 256 };
enum { OFI_PATIENCE = 30000 }; /* in ms, for each step of a question */

typedef struct ofi_name {
    uint8_t version;
    uint8_t ip_count;
    uint8_t port[2]; /* big-endian */
    uint8_t id[4];   /* names the Unix socket */
    uint8_t question[OFI_SECRET], answer[OFI_SECRET];
    uint8_t ips[32]; /* by weft_ip_pack() */
} ofi_name_t;

_Static_assert(sizeof(ofi_name_t) == 64, "it is FI_NAME_MAX bytes");

typedef union ofi_place {
    struct sockaddr any;
    struct sockaddr_un local;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} ofi_place_t;

/* The Unix socket of a name, and its length. */
socklen_t ofi_local_place(const ofi_name_t *name, ofi_place_t *place);

bool ofi_same_secret(const uint8_t *a, const uint8_t *b);

typedef struct ofi_directory {
    ofi_name_t name;
    const void *address;
    size_t length;
    int fds[3]; /* the order to stop, and the two listeners; or -1 */
    pthread_t thread;
} ofi_directory_t;

/* Starts to hand out the address. `interfaces` lists those for TCP, or is NULL for no TCP. */
int ofi_directory_open(ofi_directory_t *directory, const char *interfaces);
void ofi_directory_close(ofi_directory_t *directory);

/* Answers a client if the right question is there to be read, and closes its socket. */
void ofi_directory_answer(const ofi_directory_t *directory, int fd);

/* Asks on a connected socket. Returns the address's length, or an error. */
int ofi_name_ask(int fd, const ofi_name_t *name, uint8_t address[WEFT_MAX_ADDRESS]);

/*
 * Fetches a valid name's address, and returns its length. A failure sets `why`, and is
 * -ECONNREFUSED if nobody listens there, or else -EHOSTUNREACH.
 */
int ofi_name_resolve(const ofi_name_t *name, uint8_t address[WEFT_MAX_ADDRESS], char why[OFI_WHY]);

static inline bool ofi_name_valid(const ofi_name_t *name)
{
    return name->version == OFI_NAME_VERSION && name->ip_count <= OFI_NAME_IPS;
}

#endif
