// One call to Weft from its start to its end, which comes exactly once.
#pragma once

#include <functional>

#include <weft/weft.h>

#include "buffer.h"

class Operation
{
public:
    // It frees itself when it ends. Its buffer and its weft_op_t then go into quarantine.
    static Operation &make(const std::string &what, size_t length = 0, size_t pieces = 1);

    const std::string what;
    Buffer buffer;
    weft_op_t *op;
    weft_tag_info_t info = {};
    std::function<void(Operation &, int status)> judge;

    // Takes the result of the call.
    void started(int result);

    static size_t open_count();
    static void print_open();

    // Runs at the end of each callback.
    static void (*in_callback)();

private:
    Operation(const std::string &name, size_t length, size_t pieces);
    static void done(weft_op_t *op, int status);
    void end(int status);

    std::unique_ptr<Block> storage_;
};
