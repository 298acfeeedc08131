# The examples are built, and run by the tests, but not installed.
noinst_PROGRAMS += examples/hello
examples_hello_SOURCES = examples/hello.c
examples_hello_LDADD = libweft.la

if HAVE_RDMA
noinst_PROGRAMS += examples/domain
examples_domain_SOURCES = examples/domain.c
examples_domain_LDADD = libweft.la $(VERBS_LIBS)
endif

noinst_PROGRAMS += examples/capture
examples_capture_SOURCES = examples/capture.c
examples_capture_LDADD = libweft.la
