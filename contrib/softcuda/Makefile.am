# softcuda: the stand-in for NVIDIA's driver. Like that, it is never sanitized.
bin_PROGRAMS += softcuda
softcuda_SOURCES = contrib/softcuda/launcher.c
softcuda_CPPFLAGS = -D_GNU_SOURCE -DSC_LIBDIR='"$(softcudadir)"'
softcuda_CFLAGS = $(STRICT_CFLAGS)
EXTRA_softcuda_DEPENDENCIES = contrib/softcuda/libcuda.la

# In a folder of its own, where only its launcher leads a program.
softcudadir = $(libdir)/softcuda
softcuda_LTLIBRARIES = contrib/softcuda/libcuda.la
contrib_softcuda_libcuda_la_CFLAGS = $(STRICT_CFLAGS) -O2
contrib_softcuda_libcuda_la_LDFLAGS = -shared -version-info 1:0:0 \
    -export-symbols-regex '^(cu|softcuda_)'
contrib_softcuda_libcuda_la_SOURCES = \
    contrib/softcuda/calls.c \
    contrib/softcuda/context.c \
    contrib/softcuda/memory.c \
    contrib/softcuda/model.h \
    contrib/softcuda/ptx.c \
    contrib/softcuda/sharing.c \
    contrib/softcuda/softcuda.h \
    contrib/softcuda/stream.c
