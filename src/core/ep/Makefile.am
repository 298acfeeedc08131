# Endpoints: lanes, queues, flush, fence and close.
libweft_la_SOURCES += \
    src/core/ep/background.c \
    src/core/ep/background.h \
    src/core/ep/bond.c \
    src/core/ep/bond.h \
    src/core/ep/chore.c \
    src/core/ep/chore.h \
    src/core/ep/close.c \
    src/core/ep/close.h \
    src/core/ep/end.c \
    src/core/ep/end.h \
    src/core/ep/ep.h \
    src/core/ep/fence.c \
    src/core/ep/flight.c \
    src/core/ep/flight.h \
    src/core/ep/flush.c \
    src/core/ep/flush.h \
    src/core/ep/gate.c \
    src/core/ep/gate.h \
    src/core/ep/journal.c \
    src/core/ep/journal.h \
    src/core/ep/lane.c \
    src/core/ep/lane.h \
    src/core/ep/ledger.h \
    src/core/ep/life.c \
    src/core/ep/life.h \
    src/core/ep/move.c \
    src/core/ep/move.h \
    src/core/ep/op.h \
    src/core/ep/protocol.h \
    src/core/ep/refusal.c \
    src/core/ep/refusal.h \
    src/core/ep/reply.c \
    src/core/ep/reply.h \
    src/core/ep/request.c \
    src/core/ep/request.h \
    src/core/ep/worker.h
