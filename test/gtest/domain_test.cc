// Foreign memory domains, at addresses that fault if Weft touches them.
#include <sys/mman.h>

#include "card.h"
#include "core/ep/ep.h"
#include "core/proto/rkey.h"

namespace
{

// Its addresses are a range with no access. The bytes behind them are elsewhere.
struct Device {
    static constexpr size_t length = 200000;
    uint64_t base;
    int file = memfd_create("device", MFD_CLOEXEC); // to the model, a dma-buf
    uint8_t *bytes;
    weft_domain_t *domain = nullptr;
    ibv_mr *mr = nullptr;
    int translations = 0, copies = 0, failure = 0;

    Device(Node &node, bool translates, bool can_copy)
    {
        if (ftruncate(file, length))
            throw std::runtime_error("no memory for a device");
        bytes = static_cast<uint8_t *>(
            mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
        memcpy(bytes, pattern(length, 77).data(), length);
        base = uintptr_t(mmap(nullptr, length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
        auto params = sized<weft_domain_params_t>();
        params.name = "accelerator";
        params.arg = this;
        params.translate = translates ? translate : nullptr;
        params.pull = can_copy ? pull : nullptr;
        params.push = can_copy ? push : nullptr;
        if (weft_domain_register(node.context, &params, &domain))
            throw std::runtime_error(weft_last_error());
    }

    ~Device()
    {
        weft_domain_unregister(domain);
        if (mr)
            ibv_dereg_mr(mr);
        munmap(reinterpret_cast<void *>(base), length);
        munmap(bytes, length);
        close(file);
    }

    // It gives at most three short pieces at a time.
    static int translate(void *arg, const weft_translation_t *range, weft_keyed_iov_t *pieces,
                         size_t)
    {
        auto &self = *static_cast<Device *>(arg);
        auto *pd = static_cast<ibv_pd *>(range->verbs_pd);
        EXPECT_EQ(range->context, self.bytes);
        auto *qp = static_cast<ibv_qp *>(range->verbs_qp); // none under DevX
        EXPECT_TRUE(!qp || qp->context == pd->context);
        self.translations++;
        if (!self.mr)
            self.mr = confidential() ? ibv_reg_dmabuf_mr(pd, 0, length, uintptr_t(self.bytes),
                                                         self.file, IBV_ACCESS_LOCAL_WRITE)
                                     : ibv_reg_mr(pd, self.bytes, length, IBV_ACCESS_LOCAL_WRITE);
        int count = 0;
        for (size_t at = 0; at < range->length && count < 3; at += 1500)
            pieces[count++] = {uintptr_t(&self.bytes[range->address - self.base + at]),
                               std::min<size_t>(1500, range->length - at), self.mr->lkey,
                               self.mr->rkey};
        return self.failure ? self.failure : count;
    }

    static int pull(void *arg, void *context, uint64_t address, void *to, size_t count)
    {
        auto &self = *static_cast<Device *>(arg);
        self.copies++;
        memcpy(to, static_cast<uint8_t *>(context) + (address - self.base), count);
        return self.failure == -EOPNOTSUPP ? 0 : self.failure;
    }

    static int push(void *arg, void *context, uint64_t address, const void *from, size_t count)
    {
        auto &self = *static_cast<Device *>(arg);
        self.copies++;
        memcpy(static_cast<uint8_t *>(context) + (address - self.base), from, count);
        return self.failure == -EOPNOTSUPP ? 0 : self.failure;
    }

    int move(bool out, weft_ep_t *ep, const Region &region)
    {
        const weft_domain_buffer_t buffer = {domain, bytes, base, region.length};
        Op op;
        op.started((out ? weft_domain_put : weft_domain_get)(ep, &buffer, region.address,
                                                             region.rkey, 0, &op));
        return wait(op) ? op.status : flush(ep);
    }

    void write_and_read_back(weft_ep_t *ep, const Region &region)
    {
        Bytes original(bytes, bytes + region.length);
        ASSERT_OK(move(true, ep, region));
        EXPECT_TRUE(region.bytes() == original);
        std::fill_n(bytes, region.length, 0);
        ASSERT_OK(move(false, ep, region));
        EXPECT_TRUE(Bytes(bytes, bytes + length) == pattern(length, 77));
    }
};

} // namespace

TEST_P(AnyPath, AForeignBlockIsWrittenAndReadBack)
{
    bool keys = GetParam().from.caps & WEFT_CAP_ZCOPY;
    Device device(*a, true, true);
    for (Origin origin : origins)
        for (size_t length : {size_t{4096}, Device::length})
            device.write_and_read_back(ep, Region(*b, ep, length, origin));
    EXPECT_EQ(device.translations > 0, keys);
    EXPECT_EQ(device.copies > 0, !keys || confidential()) << "a private region takes messages";
}

// No port has so small a limit, so the test lowers the one that Weft read from it.
TEST_P(CardPath, PiecesAboveThePortsLongestMessageAreSplit)
{
    Device device(*a, true, false);
    Region region(*b, ep, 15000, reachable());
    establish();
    const_cast<weft_tl_device_t *>(ep->lane.device)->max_keyed = 700;
    long before = model::present() ? model::stat("rdma_writes") : 0;
    device.write_and_read_back(ep, region);
    if (model::present()) {
        EXPECT_GE(model::stat("rdma_writes") - before, 30); // three for each piece
    }
}

TEST_P(AnyPath, ADomainThatDeclinesToTranslateIsCopied)
{
    Device device(*a, true, true);
    device.failure = -EOPNOTSUPP;
    device.write_and_read_back(ep, Region(*b, ep, Device::length));
    EXPECT_GT(device.copies, 0);
}

TEST_P(PointToPoint, ACopiedDomainNeedsTheOwnersProgressOnlyWhereAPlainGetDoes)
{
    Device device(*a, false, true);
    Region region(*b, ep, Device::length);
    Bytes word(8);
    ASSERT_OK(get(ep, word, region.address, region.rkey));
    b->paused = region.rkey->way == WEFT_WAY_DIRECT;
    device.write_and_read_back(ep, region);
}

TEST_P(AnyPath, AFailedCallbackFailsOnlyItsOperation)
{
    Device device(*a, true, true);
    Region region(*b, ep, Device::length);
    for (bool out : {true, false}) {
        device.failure = -ENXIO;
        EXPECT_EQ(device.move(out, ep, region), -ENXIO);
        EXPECT_HAS(weft_last_error(), "the domain 'accelerator' could not");
        EXPECT_TRUE(region.untouched());
    }
    device.failure = 0;
    memcpy(device.bytes, pattern(Device::length, 77).data(), Device::length);
    device.write_and_read_back(ep, region);
    EXPECT_TRUE(a->failures.empty());
}

TEST_P(AnyPath, ADeviceListsTheDomainsThatItSupports)
{
    bool keys = GetParam().from.caps & WEFT_CAP_ZCOPY;
    Device keyed(*a, true, false), copied(*a, false, true);
    size_t index;
    usable_transport(*a, &index);
    std::vector<weft_domain_t *> domains(weft_domain_query(a->context, index, nullptr, 0));
    ASSERT_EQ(weft_domain_query(a->context, index, domains.data(), domains.size()), keys ? 4 : 2);
    EXPECT_EQ(weft_domain_type(domains[0]), WEFT_DOMAIN_HOST);
    EXPECT_EQ(domains.back(), copied.domain);
    EXPECT_EQ(weft_domain_type(copied.domain), WEFT_DOMAIN_FOREIGN);
    EXPECT_STREQ(weft_domain_name(copied.domain), "accelerator");
    EXPECT_EQ(keyed.move(true, ep, Region(*b, ep, 4096, reachable())), keys ? 0 : -EOPNOTSUPP);
}

// The sender's bytes arrive in host memory, unless they are read in place, and only a card can move
// them on from there.
TEST_P(CardPath, MessagesGoFromAndToMemoryThatOnlyACardReaches)
{
    Device source(*a, true, false), sink(*b, true, false);
    const weft_tag_filter_t any = {nullptr, 0, 0};
    for (size_t length : {size_t{0}, size_t{100}, size_t{20000}, Device::length}) {
        for (bool from_host : {false, true}) {
            const Bytes data = pattern(length, 77);
            auto from = sized<weft_transfer_t>(), to = from;
            from.buffer.kind = to.buffer.kind = WEFT_BUFFER_DOMAIN;
            from.buffer.domain = {source.domain, source.bytes, source.base, length};
            to.buffer.domain = {sink.domain, sink.bytes, sink.base, length};
            std::fill_n(sink.bytes, length, 0);
            Op send, recv, active;
            recv.started(weft_tag_recv_ex(b->worker, &any, &to, &recv));
            send.started(from_host ? weft_tag_send(ep, 1, 0, data.data(), length, 0, &send)
                                   : weft_tag_send_ex(ep, 1, &from, &send));
            EXPECT_OK(wait(recv));
            EXPECT_OK(wait(send));
            EXPECT_TRUE(Bytes(sink.bytes, sink.bytes + length) == data) << length;
            EXPECT_OK(wait(active.started(weft_am_send_ex(ep, 0, &from, &active))));
            EXPECT_TRUE(run_until([&] { return !b->inbox.empty(); }) && b->inbox[0].data == data);
            b->inbox.clear();
        }
    }
}
