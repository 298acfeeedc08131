/* Shared segments: memfds, sealed so that no peer can shrink one under a reader. */
#ifndef WEFT_BASE_SEGMENT_H
#define WEFT_BASE_SEGMENT_H

#include <stddef.h>

/* A zeroed memfd whose size cannot change, made with more MFD_ `flags`; or a negative errno. */
int weft_segment_create(const char *name, size_t size, unsigned flags);

/* Maps a memfd, perhaps a peer's, if it is sealed and long enough. NULL sets the last error. */
void *weft_segment_map(int fd, size_t size);

/* The same with an address and more flags for mmap(). A failure of that call leaves its errno. */
void *weft_segment_map_at(int fd, size_t size, void *place, int flags);

#endif
