/* Answers the requests of one connection, and cleans up after it. */
#include "fabric/client.h"
#include "base/util.h"
#include "card/control.h"
#include "fabric/host.h"
#include "kernel/call.h"

#include <poll.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

struct client {
    struct sm_list link;
    struct sm_watch socket;
    /* A child can keep the socket open, but the memory goes with the process that opened it. */
    struct sm_watch process;
    pid_t pid;
    struct sm_host *host; /* the one that it launched, or has a file on */
    struct sm_file *file; /* or NULL */
    uint64_t inode;       /* of its end of the socket, by which other processes name the file */
};

static struct sm_list clients = {&clients, &clients};

static void close_file(struct client *client)
{
    if (!client->file)
        return;
    sm_watch_close(&client->process);
    sm_file_close(client->file);
    client->file = NULL;
    client->host = NULL;
}

/* Processes that outlive their softmlx5 find the card unplugged. Returns its misuses. */
static uint64_t detach(struct client *launcher)
{
    struct sm_host *host = launcher->host;
    uint64_t misuses = 0;

    if (!host || launcher->file)
        return 0;
    sm_list_each (node, &clients) {
        struct client *client = sm_container(node, struct client, link);

        if (client->file && client->host == host) {
            close_file(client);
            shutdown(client->socket.fd, SHUT_RDWR);
        }
    }
    for (uint32_t i = 0; i < host->card_count; i++)
        misuses += host->cards[i].counters[SM_MISUSES];
    sm_host_destroy(host);
    launcher->host = NULL;
    return misuses;
}

static void remove_client(struct client *client)
{
    close_file(client);
    detach(client);
    sm_watch_close(&client->socket);
    sm_list_remove(&client->link);
    free(client);
}

static void process_ended(struct sm_watch *watch, uint32_t events)
{
    (void)events;
    remove_client(sm_container(watch, struct client, process));
}

static int attach(struct client *client, struct sm_call *call)
{
    struct sm_profile profile;

    if (client->host || call->request->size != sizeof(profile))
        return EINVAL;
    memcpy(&profile, call->request->data, sizeof(profile));
    client->host = sm_host_create(&profile, client->socket.fd);
    if (!client->host)
        return errno;
    call->reply->host = client->host->id;
    return 0;
}

/* The client whose device context is behind a socket that has been passed on, or NULL. */
static struct client *find_shared(const struct sm_message *request)
{
    sm_list_each (node, &clients) {
        struct client *client = sm_container(node, struct client, link);

        if (client->file && client->file->has_context && client->inode == request->value &&
            client->host->id == request->host)
            return client;
    }
    return NULL;
}

static int identify(struct sm_call *call)
{
    const struct client *shared = find_shared(call->request);

    if (!shared)
        return ENODEV;
    call->reply->device = shared->file->card - shared->host->cards;
    return 0;
}

static int open_file(struct client *client, struct sm_call *call, struct sm_fds *fds)
{
    const struct sm_message *request = call->request;
    struct sm_host *host = sm_host_find(request->host);
    struct client *shared = request->device == SM_DEVICE_SHARED ? find_shared(request) : NULL;
    int index = shared ? shared->file->card - shared->host->cards : request->device;
    bool is_cm = index == SM_DEVICE_CM;
    int userfaultfd = -1;

    if (client->host || !fds->count || fds->count > 2)
        return fds->count ? EINVAL : EMFILE;
    if (!host || (!is_cm && (uint32_t)index >= host->card_count))
        return ENODEV;
    if (fds->count == 2 && !host->portable)
        userfaultfd = fds->fd[--fds->count];
    /* A process id is safe to write through only while we would hear of its end. */
    client->process.fd = client->pid ? syscall(SYS_pidfd_open, client->pid, 0) : -1;
    if (client->process.fd >= 0)
        sm_watch_set(&client->process, EPOLLIN);
    client->file = sm_alloc(sizeof(*client->file));
    *client->file =
        (struct sm_file){.card = &host->cards[is_cm ? 0 : index],
                         .card_count = is_cm ? host->card_count : 1,
                         .is_cm = is_cm,
                         .unlimited_memlock = host->unlimited_memlock,
                         .memory = {.pid = client->pid,
                                    .fd = fds->fd[0],
                                    .use_fd = host->portable || client->process.fd < 0}};
    fds->fd[0] = fds->fd[--fds->count];
    sm_file_open(client->file, userfaultfd, shared ? shared->file : NULL);
    client->host = host;
    client->inode = request->address;
    call->reply->device = index;
    return 0;
}

/* A killed process may be reaped before its turn comes here. Whoever asks must not see its QPs. */
static void close_files_of_the_dead(void)
{
    sm_list_each (node, &clients) {
        struct client *client = sm_container(node, struct client, link);
        struct pollfd ended[] = {{client->socket.fd, 0, 0}, {client->process.fd, POLLIN, 0}};

        if (client->file && poll(ended, SM_COUNT(ended), 0) > 0)
            close_file(client);
    }
}

static bool control(const struct sm_message *request, FILE *out)
{
    struct sm_host *host = sm_host_find(request->host);
    bool all = request->device == SM_ALL_CARDS, done = true;
    struct sm_card *cards;
    char fault[256];

    if (!host || (!all && (uint32_t)request->device >= host->card_count)) {
        fputs(host ? "there is no such card" : "the card is gone: its softmlx5 has exited", out);
        return false;
    }
    close_files_of_the_dead();
    cards = &host->cards[all ? 0 : request->device];
    if (request->op == SM_OP_STATS) {
        sm_print_counters(cards, all ? host->card_count : 1, out);
    } else {
        snprintf(fault, sizeof(fault), "%.*s", (int)request->size, request->data);
        done = sm_inject(cards, all ? host->card_count : 1, fault, out);
        sm_sysfs_update(host);
    }
    return done;
}

static int answer_in_text(struct sm_call *call)
{
    FILE *out = sm_allocated(fmemopen(call->reply->data, sizeof(call->reply->data), "w"));
    bool done = control(call->request, out);

    fclose(out);
    call->reply->size = strnlen(call->reply->data, sizeof(call->reply->data));
    return done ? 0 : EINVAL;
}

static int use_file(struct client *client, struct sm_call *call)
{
    if (!client->file)
        return EIO;
    call->file = client->file;
    call->card = client->file->card;
    switch (call->request->op) {
    case SM_OP_IOCTL:
        return client->file->is_cm ? ENOTTY : sm_uverbs_ioctl(call);
    case SM_OP_WRITE:
        return client->file->is_cm ? sm_cm_write(call) : EOPNOTSUPP;
    case SM_OP_MMAP:
        return sm_uverbs_mmap(call);
    case SM_OP_MAPPED:
        return sm_uverbs_mapped(call);
    case SM_OP_CLOSE:
        close_file(client);
        return 0;
    default:
        return call->request->op == SM_OP_SYNC ? 0 : EINVAL;
    }
}

static int answer(struct client *client, struct sm_call *call, struct sm_fds *received)
{
    switch (call->request->op) {
    case SM_OP_ATTACH:
        return attach(client, call);
    case SM_OP_DETACH:
        call->reply->value = detach(client);
        return 0;
    case SM_OP_INJECT:
    case SM_OP_STATS:
        return answer_in_text(call);
    case SM_OP_OPEN:
        return open_file(client, call, received);
    case SM_OP_IDENTIFY:
        return identify(call);
    default:
        return use_file(client, call);
    }
}

static void socket_ready(struct sm_watch *watch, uint32_t events)
{
    struct client *client = sm_container(watch, struct client, socket);
    struct sm_message request, reply = {0};
    struct sm_fds received, returned = {0};
    struct sm_call call = {
        .request = &request, .received = &received, .reply = &reply, .returned = &returned};
    int error = sm_receive(watch->fd, &request, &received, false);

    (void)events;
    if (error == -EAGAIN)
        return;
    if (!error) {
        /* A command comes after the doorbells before it, and returns once it has taken effect. */
        sm_uars_settle();
        error = answer(client, &call, &received);
        sm_uars_settle();
        reply.op = request.op;
        reply.error = error == SM_ON_UPCALL ? 0 : error;
        error = sm_send(watch->fd, &reply, &returned, false);
        sm_close_fds(&received);
        sm_close_fds(&returned);
    }
    if (error)
        remove_client(client);
}

void sm_client_add(int fd)
{
    struct ucred peer;
    socklen_t size = sizeof(peer);
    struct client *client;

    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) || peer.uid != geteuid()) {
        close(fd);
        return;
    }
    client = sm_alloc(sizeof(*client));
    client->pid = peer.pid;
    client->socket = (struct sm_watch){fd, socket_ready};
    client->process = (struct sm_watch){-1, process_ended};
    sm_list_append(&clients, &client->link);
    sm_watch_set(&client->socket, EPOLLIN);
}

bool sm_clients_exist(void)
{
    return !sm_list_empty(&clients);
}
