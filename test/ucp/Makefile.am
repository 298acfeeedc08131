# libucp: one program on it and on UCX's, and UCX's own programs on it.
ucp_tests = test/ucp/compare.sh test/ucp/programs.sh test/ucp/variables.sh
TESTS += $(ucp_tests)
EXTRA_DIST += $(ucp_tests)

check_PROGRAMS += test/ucp-trace
test_ucp_trace_SOURCES = test/ucp/gpu.c test/ucp/links.c test/ucp/memory.c test/ucp/messages.c \
    test/ucp/tags.c test/ucp/trace.c test/ucp/trace.h test/ucp/weft_only.c
test_ucp_trace_CFLAGS = $(AM_CFLAGS) $(UCP_CFLAGS) -Wno-missing-field-initializers
test_ucp_trace_LDADD = $(UCP_LIBS) -ldl
