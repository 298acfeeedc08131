// Puts, gets and atomics on memory that only this process changes, and so knows all about.
#include <algorithm>
#include <cerrno>
#include <cstring>
#include <utility>

#include "side.h"

namespace
{

// The second is for a region whose atomics belong to a card that is cut off.
bool is_doubt(int status)
{
    return status == -ECONNABORTED || status == -EIO;
}

// A flush reports the atomics that have failed alone, and still says that the rest has arrived.
void take_flush(Side &side, int status)
{
    side.doubts += is_doubt(status);
    require(is_doubt(status) ? 0 : status, "a flush");
}

// It writes twice, with a fence between, and then reads back now and then until the next time.
class Bulk : public Traffic
{
public:
    explicit Bulk(Side &side)
        : side_(side),
          remote_(side.share(own_.data(), max_length, WEFT_ACCESS_READ | WEFT_ACCESS_WRITE, 0))
    {
    }
    ~Bulk() override { weft_rkey_release(remote_.rkey); }

    bool step() override
    {
        if (puts_[0].open() || puts_[1].open() || flush_.open() || get_.open())
            return false;
        for (const Op *op : {&puts_[0], &puts_[1], &get_})
            require(op->status, "a put or a get");
        take_flush(side_, std::exchange(flush_.status, 0));
        if (memcmp(got_.data(), known_.data(), std::exchange(asked_, 0)) != 0)
            fail("a get has wrong bytes, or a put has landed late or not at all");
        if (side_.stopping)
            return true;
        if (side_.one_in(2))
            write();
        if (!flush_.open())
            read();
        return false;
    }

private:
    void put(int which)
    {
        uint64_t key = side_.chance();
        Bytes &data = sources_[which];
        data.assign(bytes_for(key), bytes_for(key) + length_for(key));
        std::copy(data.begin(), data.end(), known_.begin());
        written_ = std::max(written_, data.size());
        puts_[which].status = weft_put(side_.ep, data.data(), data.size(), remote_.address,
                                       remote_.rkey, 0, &puts_[which]);
        if (!puts_[which].open())
            std::fill(data.begin(), data.end(), 0xdd);
    }

    void write()
    {
        for (int which = 0; which < 2; which++) {
            require(weft_ep_fence(side_.ep), "a fence");
            put(which);
        }
        if (side_.one_in(2))
            flush_.status = weft_ep_flush(side_.ep, &flush_);
        else
            require(weft_ep_fence(side_.ep), "a fence");
    }

    void read()
    {
        asked_ = written_ ? std::exchange(written_, 0) : length_for(side_.chance());
        memset(got_.data(), 0xee, asked_);
        get_.status =
            weft_get(side_.ep, got_.data(), asked_, remote_.address, remote_.rkey, 0, &get_);
    }

    Side &side_;
    Bytes own_ = Bytes(max_length), known_ = own_, got_ = own_, sources_[2];
    Remote remote_;
    Op puts_[2], flush_, get_;
    size_t asked_ = 0, written_ = 0;
};

// It adds a few times, flushes, and then adds once more to see the sum.
class Sums : public Traffic
{
public:
    Sums(Side &side, uint32_t flags)
        : side_(side), remote_(side.share(&own_, sizeof(own_), WEFT_ACCESS_ATOMIC, flags)),
          certain_(flags)
    {
    }
    ~Sums() override { weft_rkey_release(remote_.rkey); }

    bool step() override
    {
        if (std::any_of(std::begin(adds_), std::end(adds_),
                        [](const Op &op) { return op.open(); }) ||
            flush_.open() || fetch_.open())
            return false;
        if (!side_.stopping && phase_ == 0)
            add();
        else if (phase_ == 1)
            fetch();
        else if (phase_ == 2)
            judge();
        return phase_ == 0;
    }

private:
    static constexpr weft_atomic_t one = {WEFT_ATOMIC_ADD, 8, 1, 0};

    void add()
    {
        for (Op &op : adds_)
            op.status = weft_atomic(side_.ep, &one, remote_.address, remote_.rkey, 0, &op);
        doubts_ = side_.doubts;
        flush_.status = weft_ep_flush(side_.ep, &flush_);
        phase_ = 1;
    }

    void fetch()
    {
        take_flush(side_, flush_.status);
        for (const Op &op : adds_)
            take_flush(side_, op.status);
        fetch_.status =
            weft_atomic_fetch(side_.ep, &one, &old_, remote_.address, remote_.rkey, 0, &fetch_);
        phase_ = 2;
    }

    // Any flush of the endpoint may be the one to report an add.
    void judge()
    {
        most_ += std::size(adds_);
        least_ += certain_ || doubts_ == side_.doubts ? std::size(adds_) : 0;
        phase_ = 0;
        if (!certain_ && is_doubt(fetch_.status)) {
            side_.doubts++;
            most_++;
            return;
        }
        require(fetch_.status, "an atomic");
        if (old_ < least_ || old_ > most_)
            fail("a sum is " + std::to_string(old_) + ", and not from " + std::to_string(least_) +
                 " to " + std::to_string(most_));
        least_ = most_ = old_ + 1;
    }

    Side &side_;
    uint64_t own_ = 0, old_ = 0, least_ = 0, most_ = 0, doubts_ = 0;
    Remote remote_;
    bool certain_; // they go as messages, so each is done exactly once
    int phase_ = 0;
    Op adds_[3], flush_, fetch_;
};

} // namespace

std::unique_ptr<Traffic> puts_and_gets(Side &side)
{
    return std::make_unique<Bulk>(side);
}

std::unique_ptr<Traffic> atomics(Side &side, uint32_t flags)
{
    return std::make_unique<Sums>(side, flags);
}
