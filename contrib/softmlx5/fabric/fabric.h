/* The fabric process, and the folder that it shares with its launchers. */
#ifndef SM_FABRIC_H
#define SM_FABRIC_H

#include <stdbool.h>

/* The fabric starts in its folder, with its listening socket at this descriptor. */
enum { SM_FABRIC_LISTENER = 3 };

int sm_fabric_main(void);

bool sm_same_file(int fd, const char *path);
/* Removes all that is below a folder. */
void sm_empty_folder(const char *folder);

#endif
