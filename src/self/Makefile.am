# A worker's messages to itself.
libweft_la_SOURCES += \
    src/self/self.c
