# Contexts, workers, and the table of protocols.
libweft_la_SOURCES += \
    src/core/cancel.c \
    src/core/context.c \
    src/core/progress.c \
    src/core/query.c \
    src/core/subscribe.c \
    src/core/subscribe.h \
    src/core/table.c \
    src/core/table.h \
    src/core/worker.c
