# The list of Weft's own components.
libweft_la_SOURCES += src/builtin/builtin.c src/builtin/builtin.h
