# What libucp and the libfabric provider do when ranks share processors. Each holds a hidden copy.
noinst_LTLIBRARIES += libcrowd.la
libcrowd_la_CFLAGS = $(AM_CFLAGS) -fvisibility=hidden
libcrowd_la_SOURCES = src/crowd/crowd.c src/crowd/crowd.h
