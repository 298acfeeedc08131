/* The parts of the softmlx5 command. */
#ifndef SM_LAUNCHER_H
#define SM_LAUNCHER_H

#include "base/protocol.h"

#include <stddef.h>

enum {
    SM_EXIT_USAGE = 2,
    SM_EXIT_MISUSE = 123,
    SM_EXIT_BROKEN = 125,
    SM_EXIT_CANNOT_RUN = 126,
    SM_EXIT_NOT_FOUND = 127,
    SM_MAX_REQUESTS = 32,
};

/* The only argument of a softmlx5 that is to be the fabric. */
#define SM_FABRIC_ARGUMENT "--be-the-fabric"

struct sm_request {
    enum sm_op op;
    int device;
    const char *fault;
};

struct sm_options {
    struct sm_profile profile;
    bool allow_misuse;
    const char *bus_file; /* or NULL */
    int request_count;
    struct sm_request requests[SM_MAX_REQUESTS];
    char **command; /* NULL if the requests are for the cards that we already run under */
};

/* Prints a line and exits. */
__attribute__((noreturn, format(printf, 2, 3))) void sm_quit(int status, const char *format, ...);

void sm_options_parse(struct sm_options *options, int argc, char **argv);

/* Returns a connection to this user's fabric, started if need be, and names its folder. */
int sm_rendezvous(char *folder, size_t size);

/* Sets the variables that show the host at `root` to a command. */
void sm_environment_set(const char *root);

/* Opens the file that takes the lines of --bus. */
void sm_open_bus_file(const char *name);

/* Replaces the message with its reply, and prints the reports that come before it. */
void sm_ask(int fabric, struct sm_message *message);

/* Runs the command to its end, and returns its wait status. */
int sm_supervise(int fabric, char **command);

#endif
