# The examples are built, and run by the tests, but not installed.
noinst_PROGRAMS += examples/hello
examples_hello_SOURCES = examples/hello.c
examples_hello_LDADD = libweft.la

noinst_PROGRAMS += examples/pair
examples_pair_SOURCES = examples/pair.c
examples_pair_LDADD = libweft.la

noinst_PROGRAMS += examples/tags
examples_tags_SOURCES = examples/tags.c
examples_tags_LDADD = libweft.la

noinst_PROGRAMS += examples/cache_server examples/cache_client
examples_cache_server_SOURCES = examples/cache_server.c examples/cache.h
examples_cache_server_LDADD = libweft.la
examples_cache_client_SOURCES = examples/cache_client.c examples/cache.h
examples_cache_client_LDADD = libweft.la

noinst_PROGRAMS += examples/mlx5
examples_mlx5_SOURCES = examples/mlx5.c
examples_mlx5_LDADD = libweft.la

# It is built against an installed Weft. This build is only for the linters and the sanitizers.
check_LTLIBRARIES += examples/component/weft_tl_example.la
examples_component_weft_tl_example_la_SOURCES = examples/component/example.c
examples_component_weft_tl_example_la_LDFLAGS = -module -avoid-version -rpath /nowhere
examples_component_weft_tl_example_la_LIBADD = libweft.la

if HAVE_RDMA
noinst_PROGRAMS += examples/events
examples_events_SOURCES = examples/events.c
examples_events_LDADD = libweft.la $(VERBS_LIBS)

noinst_PROGRAMS += examples/domain
examples_domain_SOURCES = examples/domain.c
examples_domain_LDADD = libweft.la $(VERBS_LIBS)
endif

noinst_PROGRAMS += examples/capture
examples_capture_SOURCES = examples/capture.c
examples_capture_LDADD = libweft.la
