/* The softmlx5 command: gives a command its cards, or talks to the cards that it runs under. */
#include "fabric/fabric.h"
#include "launcher/launcher.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>

void sm_quit(int status, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    fputs("softmlx5: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    exit(status);
}

/* Returns 0, or the status to exit with. */
static int make_requests(int fabric, uint32_t host, const struct sm_options *options)
{
    for (int i = 0; i < options->request_count; i++) {
        const struct sm_request *request = &options->requests[i];
        struct sm_message message = {.op = request->op, .host = host, .device = request->device};

        if (request->fault)
            message.size = snprintf(message.data, sizeof(message.data), "%.200s", request->fault);
        sm_ask(fabric, &message);
        if (message.error) {
            fprintf(stderr, "softmlx5: %.*s\n", (int)message.size, message.data);
            return SM_EXIT_USAGE;
        }
        fwrite(message.data, 1, message.size, stdout);
    }
    return 0;
}

static int talk_to_current_host(const struct sm_options *options)
{
    uint32_t host = 0;
    int fabric = sm_connect_to_host(&host);

    if (fabric == -ENODEV)
        sm_quit(SM_EXIT_USAGE, "there is no card here: --inject and --stats are for use inside "
                               "`softmlx5 COMMAND`");
    if (fabric < 0)
        sm_quit(SM_EXIT_BROKEN, "cannot reach the card at %s: %s (has its softmlx5 exited?)",
                getenv(SM_HOST_VARIABLE), strerror(-fabric));
    return make_requests(fabric, host, options);
}

/* Ends as the command did, so that our parent cannot tell the difference. */
static int pass_on(int wait_status)
{
    sigset_t only;

    if (WIFEXITED(wait_status))
        return WEXITSTATUS(wait_status);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    signal(WTERMSIG(wait_status), SIG_DFL);
    sigemptyset(&only);
    sigaddset(&only, WTERMSIG(wait_status));
    sigprocmask(SIG_UNBLOCK, &only, NULL);
    raise(WTERMSIG(wait_status));
    return 128 + WTERMSIG(wait_status);
}

static int run_with_new_host(const struct sm_options *options)
{
    struct sm_message message = {.op = SM_OP_ATTACH, .size = sizeof(options->profile)};
    char folder[PATH_MAX], root[PATH_MAX + 16];
    int fabric = sm_rendezvous(folder, sizeof(folder)), refusal, wait_status = 0;

    memcpy(message.data, &options->profile, sizeof(options->profile));
    sm_ask(fabric, &message);
    if (message.error)
        sm_quit(SM_EXIT_BROKEN, "cannot create a card in %s: %s", folder, strerror(message.error));
    snprintf(root, sizeof(root), "%s/%08" PRIx32, folder, message.host);
    sm_environment_set(root);

    refusal = make_requests(fabric, message.host, options);
    if (!refusal)
        wait_status = sm_supervise(fabric, options->command);

    message = (struct sm_message){.op = SM_OP_DETACH};
    sm_ask(fabric, &message);
    if (refusal)
        return refusal;
    if (wait_status || !message.value || options->allow_misuse)
        return pass_on(wait_status);
    sm_quit(SM_EXIT_MISUSE, "%s succeeded, but misused the card %" PRIu64 " time%s (%s)",
            options->command[0], message.value, message.value == 1 ? "" : "s",
            "--allow-misuse lets that pass");
}

int main(int argc, char **argv)
{
    static struct sm_options options;

    if (argc == 2 && strcmp(argv[1], SM_FABRIC_ARGUMENT) == 0)
        return sm_fabric_main();
    sm_options_parse(&options, argc, argv);
    if (options.bus_file)
        sm_open_bus_file(options.bus_file);
    return options.command ? run_with_new_host(&options) : talk_to_current_host(&options);
}
