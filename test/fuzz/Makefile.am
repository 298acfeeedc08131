# Fuzz targets. To add one, write NAME.c (see fuzz.h), put inputs in corpus/NAME/, and add its line.
fuzz_sources = test/fuzz/pair.c test/fuzz/pair.h
fuzz_sources += test/fuzz/address.c
fuzz_sources += test/fuzz/dump.c
fuzz_sources += test/fuzz/frame.c
fuzz_sources += test/fuzz/handshake.c
fuzz_sources += test/fuzz/key.c
fuzz_sources += test/fuzz/listener.c
fuzz_sources += test/fuzz/protocol.c
fuzz_sources += test/fuzz/ring.c
fuzz_sources += test/fuzz/settings.c
fuzz_sources += test/fuzz/stream.c

# `make check` replays each corpus, and seeded mutations of it, without libFuzzer.
check_PROGRAMS += test/fuzz/replay
TESTS += test/fuzz/replay
EXTRA_DIST += test/fuzz/corpus test/fuzz/run

# The library's own objects, so that a target can reach what libweft.so does not export.
fuzz_objects = $(libweft_la_OBJECTS) $(libweft_la_LIBADD) libdecode.la
test_fuzz_replay_SOURCES = $(fuzz_sources) test/fuzz/fuzz.h test/fuzz/replay.c test/fuzz/targets.c
test_fuzz_replay_LDADD = $(fuzz_objects)
test_fuzz_replay_DEPENDENCIES = libweft.la libdecode.la

# Built on request, by test/fuzz/run.
EXTRA_PROGRAMS = test/fuzz/fuzzer
test_fuzz_fuzzer_SOURCES = $(fuzz_sources) test/fuzz/fuzzer.c test/fuzz/targets.c
test_fuzz_fuzzer_LDFLAGS = -fsanitize=fuzzer
test_fuzz_fuzzer_LDADD = $(fuzz_objects)
test_fuzz_fuzzer_DEPENDENCIES = libweft.la libdecode.la
