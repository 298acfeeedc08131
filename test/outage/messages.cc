// Numbered messages, each of which must arrive once, whole and in order.
#include <cerrno>
#include <cstring>

#include "side.h"

namespace
{

// A buffer that is spoilt as soon as it is the caller's again.
struct Sending {
    Op op;
    Bytes data;
    iovec pieces[2] = {};

    bool is_free()
    {
        if (op.open())
            return false;
        require(op.status, "a send");
        std::fill(data.begin(), data.end(), 0xdd);
        return true;
    }

    void fill(uint64_t key) { data.assign(bytes_for(key), bytes_for(key) + length_for(key)); }
};

void check(uint64_t key, const void *data, size_t length)
{
    if (length != length_for(key) || (length && memcmp(data, bytes_for(key), length) != 0))
        fail("a message is wrong, repeated or out of order");
}

class Messages : public Traffic
{
public:
    Messages(Side &side, uint64_t kind) : side_(side), kind_(kind) {}
    uint64_t sent() const override { return sent_; }
    bool has_received(uint64_t count) const override { return received_ == count; }

protected:
    static constexpr size_t window = 4;

    uint64_t key_to_send() const { return sent_ << 2 | kind_ << 1 | side_.number; }
    uint64_t take_key() { return received_++ << 2 | kind_ << 1 | (1 - side_.number); }

    // `send` starts one, or returns -EAGAIN.
    template <typename Send> bool send_some(Send send)
    {
        bool idle = true;
        for (Sending &sending : sendings_) {
            for (int burst = side_.one_in(50) ? 40 : 1;
                 burst && sending.is_free() && !side_.stopping; burst--) {
                sending.fill(key_to_send());
                int status =
                    send(sending, sending.data.size() <= WEFT_MAX_INJECT && side_.one_in(2));
                sending.op.status = status == -EAGAIN ? 0 : status;
                sent_ += status != -EAGAIN;
            }
            idle &= sending.is_free();
        }
        return idle;
    }

    Side &side_;

private:
    uint64_t kind_, sent_ = 0, received_ = 0;
    Sending sendings_[window];
};

class Active : public Messages
{
public:
    explicit Active(Side &side) : Messages(side, 0)
    {
        auto handler = [](void *arg, weft_ep_t *, const void *data, size_t length) {
            static_cast<Active *>(arg)->take(data, length);
        };
        require(weft_am_handler_set(side.worker, 0, handler, this), "a handler");
    }

    bool step() override
    {
        return send_some([&](Sending &sending, bool inject) {
            Bytes &data = sending.data;
            size_t half = data.size() / 2;
            // A vector is not striped, and so fills the longest segments of one lane.
            sending.pieces[0] = {data.data(), half};
            sending.pieces[1] = {data.data() + half, data.size() - half};
            if (!inject && (long_frames || side_.one_in(2)))
                return weft_am_sendv(side_.ep, 0, sending.pieces, 2, 0, &sending.op);
            return inject ? weft_am_inject(side_.ep, 0, data.data(), data.size(), 0)
                          : weft_am_send(side_.ep, 0, data.data(), data.size(), 0, &sending.op);
        });
    }

private:
    void take(const void *data, size_t length)
    {
        if (last_ != Clock::time_point() && !side_.stopping)
            side_.longest_pause = std::max(side_.longest_pause, Clock::now() - last_);
        last_ = Clock::now();
        check(take_key(), data, length);
    }

    Clock::time_point last_;
};

class Tagged : public Messages
{
public:
    explicit Tagged(Side &side) : Messages(side, 1)
    {
        for (Receive &receive : receives_)
            post(receive);
    }

    bool step() override
    {
        for (Receive *next; !(next = &receives_[turn_ % window])->op.open(); turn_++) {
            require(next->op.status, "a receive");
            check(take_key(), next->data.data(), next->info.length);
            memset(next->data.data(), 0xee, next->info.length);
            post(*next);
        }
        return send_some([&](Sending &sending, bool inject) {
            const Bytes &data = sending.data;
            return inject ? weft_tag_inject(side_.ep, 1, 0, data.data(), data.size(), 0)
                          : weft_tag_send(side_.ep, 1, 0, data.data(), data.size(),
                                          side_.one_in(10) ? WEFT_SYNC : 0, &sending.op);
        });
    }

private:
    struct Receive {
        Op op;
        Bytes data = Bytes(max_length);
        weft_tag_info_t info{};
    };

    void post(Receive &receive)
    {
        const weft_tag_filter_t filter = {nullptr, 1, UINT64_MAX};
        receive.op.status = weft_tag_recv(side_.worker, &filter, receive.data.data(), max_length,
                                          &receive.info, &receive.op);
    }

    Receive receives_[window];
    size_t turn_ = 0;
};

} // namespace

std::unique_ptr<Traffic> active_messages(Side &side)
{
    return std::make_unique<Active>(side);
}

std::unique_ptr<Traffic> tagged_messages(Side &side)
{
    return std::make_unique<Tagged>(side);
}
