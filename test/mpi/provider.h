// Two libfabric endpoints on the provider, each in its own domain, and the means to drive them.
#pragma once

#include <gtest/gtest.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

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

using Change = std::function<void(fi_info &)>;

// Asks for what MPI libraries use, after `change` has had its way with the hints.
inline Info find_provider(const Change &change = {}, const char *node = nullptr,
                          const char *service = nullptr, uint64_t flags = 0)
{
    Info hints(fi_allocinfo(), fi_freeinfo);
    fi_info *found = nullptr;
    hints->caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_DIRECTED_RECV;
    hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    if (change)
        change(*hints);
    fi_getinfo(FI_VERSION(1, 9), node, service, flags, hints.get(), &found);
    return {found, fi_freeinfo};
}

inline void manual(fi_info &hints)
{
    hints.domain_attr->data_progress = FI_PROGRESS_MANUAL;
}

// A port of the loopback interface that was free a moment ago.
inline std::string free_port()
{
    sockaddr_in place = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
    socklen_t length = sizeof(place);
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    require(bind(fd, reinterpret_cast<sockaddr *>(&place), length));
    require(getsockname(fd, reinterpret_cast<sockaddr *>(&place), &length));
    close(fd);
    return std::to_string(ntohs(place.sin_port));
}

struct Completion : fi_cq_err_entry {
    std::string why;
    fi_addr_t source;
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

    explicit End(const Info &info = find_provider(), fi_wait_obj wait = FI_WAIT_UNSPEC)
    {
        fi_av_attr av_attr{};
        fi_cq_attr cq_attr{};
        fi_cntr_attr counter_attr{};
        size_t length = sizeof(name);
        cq_attr.format = FI_CQ_FORMAT_TAGGED;
        cq_attr.wait_obj = counter_attr.wait_obj = wait;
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

    fi_addr_t insert(const void *address) const
    {
        fi_addr_t index = FI_ADDR_NOTAVAIL;
        require(fi_av_insert(av, address, 1, &index, 0, nullptr) == 1 ? 0 : -FI_EINVAL);
        return index;
    }

    void poll()
    {
        Completion completion{};
        fi_cq_err_entry *entry = &completion;
        ssize_t count =
            fi_cq_readfrom(cq, entry, 1, &completion.source); // an ordinary entry is its prefix
        if (count == -FI_EAVAIL && (count = fi_cq_readerr(cq, entry, 0)) == 1)
            completion.why = fi_cq_strerror(cq, entry->prov_errno, entry->err_data, nullptr, 0);
        if (count == 1)
            completions.push_back(completion);
    }
};

// A word that peers may read and write.
template <typename T> struct Shared {
    T word{};
    fid_mr *mr = nullptr;

    explicit Shared(const End &owner)
    {
        require(fi_mr_reg(owner.domain, &word, sizeof(word), FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 0,
                          0, &mr, nullptr));
    }

    Shared(const Shared &) = delete;
    ~Shared() { fi_close(&mr->fid); }
    uint64_t address() const { return reinterpret_cast<uint64_t>(&word); }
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

    static void choose_transport()
    {
        setenv("WEFT_TLS", GetParam(), 1);
        setenv("WEFT_NET_DEVICES", GetParam()[0] == 'r' ? "mlx5_0,lo" : "lo", 1);
        setenv("WEFT_TAG_MEMORY", "128k", 1);
    }

    void open_ends(const Change &change = {}, fi_wait_obj wait = FI_WAIT_UNSPEC)
    {
        choose_transport();
        a = std::make_unique<End>(find_provider(change), wait);
        b = std::make_unique<End>(find_provider(change), wait);
        a->insert(b->name);
        b->insert(a->name);
    }

    // Makes `b` anew, and runs `child` in a process whose own `b` is at address 0 of this one's.
    pid_t fork_peer(const std::function<void()> &child)
    {
        char name[FI_NAME_MAX];
        int fds[2];
        a.reset();
        b.reset(); // no thread may hold a lock across the fork
        require(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, fds));
        pid_t pid = fork();
        require(pid < 0 ? -errno : 0);
        close(fds[pid == 0]);
        int fd = fds[pid != 0];
        b = std::make_unique<End>();
        EXPECT_EQ(write(fd, b->name, sizeof(name)), FI_NAME_MAX);
        EXPECT_EQ(read(fd, name, sizeof(name)), FI_NAME_MAX);
        close(fd);
        b->insert(name);
        if (pid == 0) {
            alarm(60);
            child();
            _exit(0);
        }
        return pid;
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

    // The error of a send that completes only once it has arrived.
    int deliver(const std::unique_ptr<End> &end, fi_addr_t to, uint64_t tag)
    {
        fi_msg_tagged msg = {nullptr, nullptr, 0, to, tag, 0, nullptr, 0};
        require(fi_tsendmsg(end->ep, &msg, FI_DELIVERY_COMPLETE));
        return next(end).err;
    }

    Completion receive(const std::unique_ptr<End> &end, fi_addr_t from, uint64_t tag)
    {
        require(fi_trecv(end->ep, nullptr, 0, nullptr, from, tag, 0, nullptr));
        return next(end);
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

// For what does not depend on the transport. Each test opens the ends itself.
class ProviderOnShm : public Provider
{
    void SetUp() override {}
};
