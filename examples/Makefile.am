# The examples are built, and run by the tests, but not installed.
noinst_PROGRAMS += examples/hello
examples_hello_SOURCES = examples/hello.c
examples_hello_LDADD = libweft.la
