// One call to Weft from its start to its end, which comes exactly once.
#include "operation.h"

#include <cstdio>
#include <map>

#include "board.h"

// Those that have returned WEFT_PENDING. The address of an op is not reused while in quarantine.
static std::map<weft_op_t *, Operation *> pending;

void (*Operation::in_callback)();

Operation::Operation(const std::string &name, size_t length, size_t pieces)
    : what(name + ", " + std::to_string(length) + " bytes in " + std::to_string(pieces)),
      buffer(length, pieces), storage_(std::make_unique<Block>(sizeof(weft_op_t)))
{
    op = reinterpret_cast<weft_op_t *>(storage_->data);
    op->done = done;
}

Operation &Operation::make(const std::string &what, size_t length, size_t pieces)
{
    return *new Operation(what, length, pieces);
}

void Operation::started(int result)
{
    if (result == WEFT_PENDING)
        pending[op] = this;
    else
        end(result);
}

void Operation::done(weft_op_t *op, int status)
{
    auto entry = pending.extract(op);
    if (!entry || status > 0)
        fail("a callback with status %d, for an operation that is%s pending", status,
             entry ? "" : " not");
    entry.mapped()->end(status);
    in_callback();
}

void Operation::end(int status)
{
    bool suspect = status && status != -EAGAIN;
    judge(*this, status);
    buffer.retire(what, suspect);
    quarantine(std::move(storage_), "the op of " + what, suspect);
    delete this;
}

size_t Operation::open_count()
{
    return pending.size();
}

void Operation::print_open()
{
    for (const auto &[op, operation] : pending)
        fprintf(stderr, "life %u waits for %s (tag %#llx)\n", me, operation->what.c_str(),
                static_cast<unsigned long long>(operation->info.tag));
}
