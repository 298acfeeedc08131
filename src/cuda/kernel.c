/*
 * The kernel that does a list of copies, as PTX, which the driver compiles for its GPU.
 *
 * Each block of threads takes one weft_gpu_copy_t. It copies 16 bytes at a time if both ends are
 * aligned for that, and single bytes for whatever is left.
 */
#include "cuda/cuda.h"

_Static_assert(sizeof(weft_gpu_copy_t) == 32, "the kernel steps through the list by that");

/* clang-format off */
const char weft_cuda_ptx[] =
    ".version 6.0\n"
    ".target sm_50\n"
    ".address_size 64\n"
    ".visible .entry weft_copy_all(.param .u64 list)\n"
    "{\n"
    "    .reg .pred %p;\n"
    "    .reg .b32 %r;\n"
    "    .reg .b64 %copy, %to, %from, %length, %thread, %threads;\n"
    "    .reg .b64 %wide, %step, %at, %source, %sink, %low, %high;\n"
    "    ld.param.u64 %copy, [list];\n"
    "    mov.u32 %r, %ctaid.x;\n"
    "    mad.wide.u32 %copy, %r, 32, %copy;\n"
    "    ld.global.v2.u64 {%to, %from}, [%copy];\n"
    "    ld.global.u64 %length, [%copy+16];\n"
    "    mov.u32 %r, %tid.x;\n"
    "    cvt.u64.u32 %thread, %r;\n"
    "    mov.u32 %r, %ntid.x;\n"
    "    cvt.u64.u32 %threads, %r;\n"
    "    or.b64 %low, %to, %from;\n"
    "    and.b64 %low, %low, 15;\n"
    "    setp.eq.u64 %p, %low, 0;\n"
    "    mov.u64 %wide, 0;\n"
    "    @%p and.b64 %wide, %length, -16;\n"
    "    shl.b64 %at, %thread, 4;\n"
    "    shl.b64 %step, %threads, 4;\n"
    "WIDE:\n"
    "    setp.ge.u64 %p, %at, %wide;\n"
    "    @%p bra REST;\n"
    "    add.u64 %source, %from, %at;\n"
    "    add.u64 %sink, %to, %at;\n"
    "    ld.global.v2.u64 {%low, %high}, [%source];\n"
    "    st.global.v2.u64 [%sink], {%low, %high};\n"
    "    add.u64 %at, %at, %step;\n"
    "    bra WIDE;\n"
    "REST:\n"
    "    add.u64 %at, %wide, %thread;\n"
    "BYTE:\n"
    "    setp.ge.u64 %p, %at, %length;\n"
    "    @%p ret;\n"
    "    add.u64 %source, %from, %at;\n"
    "    add.u64 %sink, %to, %at;\n"
    "    ld.global.u8 %r, [%source];\n"
    "    st.global.u8 [%sink], %r;\n"
    "    add.u64 %at, %at, %threads;\n"
    "    bra BYTE;\n"
    "}\n";
/* clang-format on */
