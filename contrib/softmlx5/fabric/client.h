/* The fabric's connections: launchers, open device files, and passing requests. */
#ifndef SM_CLIENT_H
#define SM_CLIENT_H

#include <stdbool.h>

/* Takes over a connection that was just accepted. */
void sm_client_add(int fd);
bool sm_clients_exist(void);

#endif
