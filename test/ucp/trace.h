/*
 * A UCP program that prints the statuses, callbacks and order that it sees, so that its runs on
 * UCX and on Weft can be compared. It checks data itself, and exits with 1 on a fault.
 *
 * Whether a send completes at once is the library's choice, so the trace leaves that out.
 */
#ifndef TEST_UCP_TRACE_H
#define TEST_UCP_TRACE_H

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include <ucp/api/ucp.h>

#define REQUIRE(condition) ((condition) ? (void)0 : fail(#condition, __FILE__, __LINE__))
#define OK(call) REQUIRE((call) == UCS_OK)

enum { LONG = 1500007, MARK = 0x600d }; /* so many bytes go by a rendezvous everywhere */

typedef struct side {
    ucp_context_h context;
    ucp_worker_h worker;
    ucp_ep_h ep; /* to the other side; or NULL */
} side_t;

/* The caller's part of a request. */
typedef struct area {
    int mark; /* that request_init has left */
    int calls;
    ucs_status_t status;
    ucp_tag_recv_info_t info;
} area_t;

extern side_t a, b;
extern int live_requests; /* that have been initialized, and not cleaned up */

__attribute__((noreturn)) void fail(const char *condition, const char *file, int line);
__attribute__((format(printf, 1, 2))) void say(const char *format, ...);
const char *name_of(ucs_status_t status);

void open_side(side_t *side, ucp_worker_params_t params);
void close_side(side_t *side);
ucp_ep_h connect_to(side_t *from, const side_t *to, ucp_ep_params_t params);

/* Makes progress on both sides. It fails once the part has taken too long. */
void progress(void);

/* Waits for the result of a call that has no callback, and frees it. */
ucs_status_t finish(ucs_status_ptr_t result);

/* The same for a send that has just returned, with one of these as its callback. */
ucs_status_t finish_send(ucs_status_ptr_t result);
void sent(void *request, ucs_status_t status);
extern const ucp_request_param_t plain, reported;

/* Returns when all that a has sent so far has reached b. */
void settle(void);

unsigned char *make(size_t length, int seed);
bool holds(const void *data, size_t length, int seed);

/*
 * A generic datatype of elements of 12 bytes, which lie 16 apart. As MPI's do, it packs and unpacks
 * only whole ones.
 */
enum { ELEMENT = 12, STRIDE = 16 };
extern ucp_datatype_t strided;
extern int open_packers;
unsigned char *make_strided(size_t count, int seed);
bool holds_strided(const unsigned char *data, size_t count, int seed);

void tags(void), requests(void), datatypes(void), threads(void);
void streams(void), messages(void), memory(void), atomics(void);
void closing(void), listeners(void), wakeups(void);
void weft_only(void), gpu(void), settings(void);

#endif
