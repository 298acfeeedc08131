/* The segments of puts and gets. */
#ifndef WEFT_CORE_RMA_WIRE_H
#define WEFT_CORE_RMA_WIRE_H

enum {
    WEFT_ID_PUT = 176, /* region (8), address (8), data */
    /* region (8), then address (8) and length (8) of each range; REPLYs bring the data */
    WEFT_ID_GET,

    /* For a region on a GPU. A put is any number of the first two, and then the third. */
    WEFT_ID_GPU_PUT,  /* like a PUT, but its data lands later */
    WEFT_ID_GPU_PULL, /* region (8), a share (ipc.h), then to (8), from (8), length (8) of each */
    WEFT_ID_GPU_END,  /* asks for a REPLY with a refusal (1) or 0, once all of those have landed */
};

enum { WEFT_PUT_HEAD = 16, WEFT_GET_RANGES = 256 /* the most in one GET */ };

enum { WEFT_PULL_ENTRY = 24 };

#endif
