/* Tells the user of an MPI process that had this library, and did not use it. */
#ifndef WEFT_UCP_BYPASS_H
#define WEFT_UCP_BYPASS_H

/* Notes that the process has made a worker. */
void ucx_note_use(void);

#endif
