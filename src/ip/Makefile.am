# IP addresses, for tcp and for the libfabric provider. Each holds its own hidden copy.
noinst_LTLIBRARIES += libip.la
libip_la_CFLAGS = $(AM_CFLAGS) -fvisibility=hidden
libip_la_SOURCES = src/ip/ip.c src/ip/ip.h src/ip/locals.c
libweft_la_LIBADD += libip.la
