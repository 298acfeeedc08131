// How a program waits on the provider: descriptors, blocking calls, poll sets and event queues.
#include "provider.h"

#include <poll.h>
#include <sys/resource.h>

#include <future>

namespace
{

constexpr int LONG = 40000; // in ms, for what must happen

int descriptor_of(fid *object)
{
    int fd = -1;
    require(fi_control(object, FI_GETWAIT, &fd));
    return fd;
}

bool readable(fid *object, int timeout)
{
    pollfd watched = {descriptor_of(object), POLLIN, 0};
    return poll(&watched, 1, timeout) == 1;
}

// Makes progress until it is safe to sleep.
void prepare_to_sleep(End &end, fid *object)
{
    while (fi_trywait(end.fabric, &object, 1) == -FI_EAGAIN)
        fi_cq_read(end.cq, nullptr, 0);
}

long voluntary_switches()
{
    rusage usage{};
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw;
}

} // namespace

TEST_P(Provider, ADescriptorWakesItsSleeperForAFirstMessageAndForLaterOnes)
{
    open_ends({}, FI_WAIT_FD);
    fid *cq = &b->cq->fid;
    for (uint64_t tag = 1; tag <= 3; tag++) {
        require(fi_trecv(b->ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, tag, 0, nullptr));
        prepare_to_sleep(*b, cq);
        require(fi_tinject(a->ep, "", 0, 0, tag));
        for (bool may_sleep = true; b->completions.empty();) {
            ASSERT_TRUE(!may_sleep || readable(cq, LONG));
            b->poll();
            may_sleep = fi_trywait(b->fabric, &cq, 1) == 0;
        }
        EXPECT_EQ(next(b).tag, tag);
    }
}

TEST_P(ProviderOnShm, NobodyMaySleepOnWhatIsUnread)
{
    open_ends({}, FI_WAIT_FD);
    fid *cq = &a->cq->fid, *counter = &a->counter->fid;
    ASSERT_EQ(deliver(a, 0, 1), 0);
    EXPECT_EQ(fi_trywait(a->fabric, &counter, 1), -FI_EAGAIN);
    prepare_to_sleep(*a, counter);
    prepare_to_sleep(*a, cq);
    require(fi_tsend(a->ep, nullptr, 0, nullptr, 0, 1, nullptr)); // as another thread might
    EXPECT_TRUE(readable(cq, 0));
    EXPECT_TRUE(readable(counter, 0));
    EXPECT_EQ(fi_trywait(a->fabric, &cq, 1), -FI_EAGAIN);
    EXPECT_EQ(next(a).err, 0);
    run_until([&] { return prepare_to_sleep(*a, cq), !readable(cq, 0); });
    require(fi_cq_signal(a->cq));
    EXPECT_TRUE(readable(cq, 0));
}

TEST_P(ProviderOnShm, ThreadsInBlockingCallsSleepUntilTheirOwnEvent)
{
    open_ends();
    fi_cq_tagged_entry entry;
    ASSERT_EQ(deliver(a, 0, 1), 0);
    auto counted = [&](uint64_t threshold) {
        return std::async(std::launch::async,
                          [&, threshold] { return fi_cntr_wait(a->counter, threshold, LONG); });
    };
    auto second = counted(2), third = counted(3);
    long switches = voluntary_switches();
    EXPECT_EQ(fi_cq_sread(a->cq, &entry, 1, nullptr, 100), -FI_EAGAIN);
    EXPECT_LT(voluntary_switches() - switches, 300);

    auto read =
        std::async(std::launch::async, [&] { return fi_cq_sread(a->cq, &entry, 1, nullptr, -1); });
    require(fi_tsend(a->ep, nullptr, 0, nullptr, 0, 1, nullptr));
    EXPECT_EQ(read.get(), 1);
    EXPECT_EQ(second.get(), 0);
    require(fi_cntr_add(a->counter, 1));
    EXPECT_EQ(third.get(), 0);

    read =
        std::async(std::launch::async, [&] { return fi_cq_sread(a->cq, &entry, 1, nullptr, -1); });
    require(fi_cq_signal(a->cq));
    EXPECT_EQ(read.get(), -FI_EAGAIN);
}

TEST_P(ProviderOnShm, ACounterIsSetAddedToAndAwaited)
{
    open_ends({}, FI_WAIT_NONE);
    fi_cntr_attr attr{};
    fid_cntr *counter;
    attr.wait_obj = FI_WAIT_UNSPEC;
    require(fi_cntr_open(a->domain, &attr, &counter, nullptr));
    require(fi_cntr_set(counter, 5));
    require(fi_cntr_add(counter, 2));
    require(fi_cntr_seterr(counter, 1));
    require(fi_cntr_adderr(counter, 2));
    EXPECT_EQ(fi_cntr_read(counter), 7U);
    EXPECT_EQ(fi_cntr_readerr(counter), 3U);
    EXPECT_EQ(fi_cntr_wait(counter, 7, 0), 0);
    EXPECT_EQ(fi_cntr_wait(counter, 8, 1), -FI_ETIMEDOUT);
    EXPECT_EQ(fi_cntr_wait(a->counter, 0, 0), -FI_ENOSYS); // it has no wait object
    EXPECT_EQ(fi_close(&counter->fid), 0);
}

TEST_P(ProviderOnShm, APollSetNamesWhatHasNews)
{
    open_ends();
    fi_poll_attr attr{};
    fid_poll *set;
    void *found[2];
    a->cq->fid.context = &a->cq;
    a->counter->fid.context = &a->counter;
    require(fi_poll_open(a->domain, &attr, &set));
    for (fid *member : {&a->cq->fid, &a->counter->fid})
        require(fi_poll_add(set, member, 0));
    EXPECT_EQ(fi_poll_add(set, &b->cq->fid, 0), -FI_EINVAL);
    EXPECT_EQ(fi_poll(set, found, 2), 0);
    require(fi_cntr_add(a->counter, 1));
    EXPECT_EQ(fi_poll(set, found, 2), 1);
    EXPECT_EQ(found[0], &a->counter);

    require(fi_trecv(a->ep, nullptr, 0, nullptr, 0, 1, 0, nullptr));
    require(fi_tinject(b->ep, "", 0, 0, 1));
    auto polled = std::move(a);
    run_until([&] { return fi_poll(set, found, 2) == 1; });
    a = std::move(polled);
    EXPECT_EQ(found[0], &a->cq);
    EXPECT_EQ(fi_close(&set->fid), -FI_EBUSY);
    for (fid *member : {&a->cq->fid, &a->counter->fid})
        require(fi_poll_del(set, member, 0));
    EXPECT_EQ(fi_close(&set->fid), 0);
}

TEST_P(ProviderOnShm, AnEventQueueGivesBackWhatWasWritten)
{
    open_ends();
    fi_eq_attr attr = {0, FI_WRITE, FI_WAIT_FD, 0, nullptr};
    fid_eq *eq;
    uint32_t kind = 0;
    char data[4];
    require(fi_eq_open(a->fabric, &attr, &eq, nullptr));
    fid *object = &eq->fid;
    EXPECT_EQ(fi_eq_write(eq, 7, "abc", 4, 0), 4);
    EXPECT_TRUE(readable(object, 0));
    EXPECT_EQ(fi_trywait(a->fabric, &object, 1), -FI_EAGAIN);
    EXPECT_EQ(fi_eq_read(eq, &kind, data, 3, 0), -FI_ETOOSMALL);
    EXPECT_EQ(fi_eq_read(eq, &kind, data, 4, FI_PEEK), 4);
    EXPECT_EQ(fi_eq_sread(eq, &kind, data, 4, LONG, 0), 4);
    EXPECT_EQ(kind, 7U);
    EXPECT_STREQ(data, "abc");
    EXPECT_EQ(fi_eq_sread(eq, &kind, data, 4, 1, 0), -FI_EAGAIN);
    EXPECT_EQ(fi_trywait(a->fabric, &object, 1), 0);
    EXPECT_EQ(fi_close(object), 0);
}
