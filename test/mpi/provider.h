// Two libfabric endpoints on the provider, each in its own domain, and the means to drive them.
#pragma once

#include <gtest/gtest.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>

#include <chrono>
#include <deque>
#include <functional>
#include <memory>
#include <stdexcept>
#include <vector>

using Info = std::unique_ptr<fi_info, decltype(&fi_freeinfo)>;

inline void require(ssize_t status)
{
    if (status)
        throw std::runtime_error(fi_strerror(static_cast<int>(-status)));
}

// Asks for everything that the provider has, after `change` has had its way with the hints.
inline Info find_provider(const std::function<void(fi_info &)> &change = [](fi_info &) {})
{
    Info hints(fi_allocinfo(), fi_freeinfo);
    fi_info *found = nullptr;
    hints->caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_DIRECTED_RECV;
    hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    change(*hints);
    fi_getinfo(FI_VERSION(1, 9), nullptr, nullptr, 0, hints.get(), &found);
    return {found, fi_freeinfo};
}

struct Completion : fi_cq_err_entry {
    std::string why;
};

struct End {
    fid_fabric *fabric = nullptr;
    fid_domain *domain = nullptr;
    fid_av *av = nullptr;
    fid_cq *cq = nullptr;
    fid_cntr *counter = nullptr; // of sends, reads and writes
    fid_ep *ep = nullptr;
    char name[FI_NAME_MAX] = {};
    std::deque<Completion> completions;

    End()
    {
        Info info = find_provider();
        fi_av_attr av_attr{};
        fi_cq_attr cq_attr{};
        fi_cntr_attr counter_attr{};
        size_t length = sizeof(name);
        cq_attr.format = FI_CQ_FORMAT_TAGGED;
        cq_attr.wait_obj = FI_WAIT_UNSPEC;
        require(info ? 0 : -FI_ENODATA);
        require(fi_fabric(info->fabric_attr, &fabric, nullptr));
        require(fi_domain(fabric, info.get(), &domain, nullptr));
        require(fi_av_open(domain, &av_attr, &av, nullptr));
        require(fi_cq_open(domain, &cq_attr, &cq, nullptr));
        require(fi_cntr_open(domain, &counter_attr, &counter, nullptr));
        require(fi_endpoint(domain, info.get(), &ep, nullptr));
        require(fi_ep_bind(ep, &av->fid, 0));
        require(fi_ep_bind(ep, &cq->fid, FI_SEND | FI_RECV));
        require(fi_ep_bind(ep, &counter->fid, FI_SEND | FI_READ | FI_WRITE));
        require(fi_enable(ep));
        require(fi_getname(&ep->fid, name, &length));
    }

    End(const End &) = delete;

    ~End()
    {
        for (fid *part : {&ep->fid, &counter->fid, &cq->fid, &av->fid, &domain->fid, &fabric->fid})
            EXPECT_EQ(fi_close(part), 0);
    }

    void poll()
    {
        Completion completion{};
        fi_cq_err_entry *entry = &completion;
        ssize_t count = fi_cq_read(cq, entry, 1); // an ordinary entry is its prefix
        if (count == -FI_EAVAIL && (count = fi_cq_readerr(cq, entry, 0)) == 1)
            completion.why = fi_cq_strerror(cq, entry->prov_errno, entry->err_data, nullptr, 0);
        if (count == 1)
            completions.push_back(completion);
    }
};

// Each end has the other at address 0.
class Provider : public testing::TestWithParam<const char *>
{
protected:
    static constexpr int FLOOD = 300;
    std::unique_ptr<End> a, b;

    void SetUp() override
    {
        if (GetParam()[0] == 'r' && !getenv("SYSFS_PATH"))
            GTEST_SKIP() << "built without rdma-core";
        open_ends();
    }

    void open_ends()
    {
        std::string transport = GetParam();
        setenv("WEFT_TLS", GetParam(), 1);
        setenv("WEFT_NET_DEVICES", transport == "tcp" ? "lo" : "all", 1);
        setenv("WEFT_TAG_MEMORY", "128k", 1);
        a = std::make_unique<End>();
        b = std::make_unique<End>();
        ASSERT_EQ(fi_av_insert(a->av, b->name, 1, nullptr, 0, nullptr), 1);
        ASSERT_EQ(fi_av_insert(b->av, a->name, 1, nullptr, 0, nullptr), 1);
    }

    void run_until(const std::function<bool()> &done)
    {
        auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(40);
        while (!done()) {
            require(std::chrono::steady_clock::now() > deadline ? -FI_ETIMEDOUT : 0);
            for (End *end : {a.get(), b.get()})
                if (end)
                    end->poll();
        }
    }

    Completion next(const std::unique_ptr<End> &end)
    {
        run_until([&] { return !end->completions.empty(); });
        Completion completion = end->completions.front();
        end->completions.pop_front();
        return completion;
    }

    // More than the other end has room for, so that the last ones wait as copies.
    void flood(const std::unique_ptr<End> &end)
    {
        std::vector<int> data(500);
        for (int i = 0; i < FLOOD; i++)
            retry([&] { return data[0] = i, fi_tinject(end->ep, data.data(), 2000, 0, i); });
    }

    // The error of a peek by `b` at address 0.
    int peek()
    {
        fi_msg_tagged msg = {nullptr, nullptr, 0, 0, 99, 0, nullptr, 0};
        require(fi_trecvmsg(b->ep, &msg, FI_PEEK));
        return next(b).err;
    }

    // A receive by `b` from address 0 stays open until it is cancelled.
    void expect_silence()
    {
        char context = 0;
        require(fi_trecv(b->ep, nullptr, 0, nullptr, 0, 99, 0, &context));
        auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(200);
        run_until([&] { return std::chrono::steady_clock::now() > end; });
        ASSERT_TRUE(b->completions.empty()) << b->completions.front().why;
        EXPECT_EQ(peek(), FI_ENOMSG);
        require(fi_cancel(&b->ep->fid, &context));
        EXPECT_EQ(next(b).err, FI_ECANCELED);
    }

    void retry(const std::function<ssize_t()> &call)
    {
        ssize_t status = 0;
        run_until([&] { return (status = call()) != -FI_EAGAIN; });
        require(status);
    }
};
