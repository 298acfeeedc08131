// The registration cache: never stale, and no trouble to the program.
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/utsname.h>
#include <sys/wait.h>

#include <thread>

#include "core/ep/ep.h"
#include "registration.h"

namespace
{

bool caches(const Node &node)
{
    return node.context->cache.limit;
}

uint8_t *map_pages(size_t length, int flags = MAP_PRIVATE | MAP_ANONYMOUS, int fd = -1)
{
    return static_cast<uint8_t *>(mmap(nullptr, length, PROT_READ | PROT_WRITE, flags, fd, 0));
}

// Runs a function on a thread for which a system call fails, as under a container's filter.
void denied(uint32_t call, const std::function<void()> &work)
{
    std::thread([&] {
        sock_filter filter[] = {
            BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
            BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
            BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
            BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        };
        sock_fprog program = {std::size(filter), filter};
        ASSERT_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        ASSERT_EQ(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
        work();
    }).join();
}

bool holds_in_a_child(const std::function<bool()> &condition)
{
    int status = -1;
    pid_t child = fork();
    if (child == 0)
        _exit(!condition());
    return waitpid(child, &status, 0) == child && status == 0;
}

} // namespace

// A stale registration sends the old pages. The model pins none, so there the count shows it.
TEST_P(CardPath, ABufferThatIsUnmappedAndMappedAgainSendsItsNewContents)
{
    establish();
    uint8_t *buffer = map_raw(nullptr);
    if (!caches(*a))
        GTEST_SKIP() << usable_transport(*a).detail;
    send_anew(*b, ep, buffer, one());
    send_anew(*b, ep, buffer, 0);

    ASSERT_EQ(syscall(SYS_munmap, buffer, size), 0);
    ASSERT_EQ(map_raw(buffer, MAP_FIXED_NOREPLACE), buffer);
    send_anew(*b, ep, buffer, one());
    send_anew(*b, ep, buffer, 0);

    ASSERT_EQ(map_raw(buffer, MAP_FIXED), buffer);
    send_anew(*b, ep, buffer, one());
    ASSERT_EQ(syscall(SYS_madvise, buffer + size / 2, 4096, MADV_DONTNEED), 0);
    send_anew(*b, ep, buffer, one());
    ASSERT_OK(weft_mem_invalidate(a->context, buffer + 1, 1));
    send_anew(*b, ep, buffer, one());

    uint8_t *other = map_raw(nullptr);
    send_anew(*b, ep, other, one());
    ASSERT_EQ(syscall(SYS_mremap, buffer, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, other),
              reinterpret_cast<long>(other));
    ASSERT_EQ(map_raw(buffer, MAP_FIXED_NOREPLACE), buffer);
    for (uint8_t *place : {buffer, other}) {
        send_anew(*b, ep, place, one());
        syscall(SYS_munmap, place, size);
    }
}

// While a child shares its pages, the parent's writes would move it to copies of them.
TEST_P(CardPath, ABufferSendsItsNewContentsAfterAFork)
{
    establish();
    uint8_t *buffer = map_raw(nullptr);
    send_anew(*b, ep, buffer);
    pid_t child = fork();
    ASSERT_GE(child, 0);
    if (child == 0) {
        sleep(100);
        _exit(0);
    }
    send_anew(*b, ep, buffer);
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
    syscall(SYS_munmap, buffer, size);
}

TEST_P(ModelPath, TheCacheKeepsToItsCap)
{
    restart({"WEFT_REG_CACHE=200k"});
    establish();
    long before = model::stat("mrs");
    std::vector<Bytes> buffers(10, Bytes(size));
    for (Bytes &buffer : buffers)
        send_anew(*b, ep, buffer.data());
    EXPECT_LE(model::stat("mrs") - before, 3);

    restart({"WEFT_REG_CACHE=off"});
    establish();
    for (int i = 0; i < 2; i++)
        send_anew(*b, ep, buffers[0].data(), 0);
    EXPECT_EQ(query(ep).zcopy_bytes, 0U);
}

TEST_P(ModelPath, OneBufferTooManyEvictsOnlyTheOldestThoughAllSharePages)
{
    constexpr size_t count = 8, step = size + 16;
    restart({"WEFT_REG_CACHE=" + std::to_string(count * size)});
    establish();
    if (!caches(*a))
        GTEST_SKIP() << usable_transport(*a).detail;
    uint8_t *pages = map_pages((count + 1) * step);
    for (size_t i = 0; i <= count; i++)
        send_anew(*b, ep, pages + i * step);
    ASSERT_OK(weft_mem_invalidate(a->context, pages + step, 1));
    long before = model::stat("registrations");
    for (size_t i = 2; i <= count; i++)
        send_anew(*b, ep, pages + i * step);
    EXPECT_EQ(model::stat("registrations"), before);
    munmap(pages, (count + 1) * step);
}

TEST_P(CardPath, AMappingOfWhichAPartWasSentCanStillBeRemapped)
{
    establish();
    uint8_t *pages = map_pages(4 * size);
    send_anew(*b, ep, pages + size);
    send_anew(*b, ep, pages + 3 * size);
    ASSERT_OK(weft_mem_invalidate(a->context, pages + 3 * size, size));
    pages = static_cast<uint8_t *>(mremap(pages, 4 * size, 400 * size, MREMAP_MAYMOVE));
    ASSERT_NE(pages, MAP_FAILED) << strerror(errno);
    send_anew(*b, ep, pages + size);
    munmap(pages, 400 * size);
}

// Another process could punch the hole, and no event would tell.
TEST_P(CardPath, SharedPagesAreNeverCached)
{
    establish();
    int fd = memfd_create("shared", 0);
    ASSERT_EQ(ftruncate(fd, size), 0);
    for (int flags : {MAP_SHARED, MAP_PRIVATE}) {
        uint8_t *pages = map_pages(size, flags, fd);
        send_anew(*b, ep, pages, 0);
        ASSERT_EQ(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, size), 0);
        send_anew(*b, ep, pages, 0);
        munmap(pages, size);
    }
    close(fd);
}

TEST_P(CardPath, AnInvalidatedMappingCanBeGivenToTheProgramsOwnUserfaultfd)
{
    establish();
    if (!caches(*a))
        GTEST_SKIP() << usable_transport(*a).detail;
    uint8_t *pages = map_pages(size);
    send_anew(*b, ep, pages);
    ASSERT_OK(weft_mem_invalidate(a->context, nullptr, SIZE_MAX));
    int fd = static_cast<int>(syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY));
    uffdio_api api = {UFFD_API, 0, 0};
    uffdio_register own = {{reinterpret_cast<uintptr_t>(pages), size}, UFFDIO_REGISTER_MODE_WP, 0};
    ASSERT_EQ(ioctl(fd, UFFDIO_API, &api), 0);
    EXPECT_EQ(ioctl(fd, UFFDIO_REGISTER, &own), 0) << strerror(errno);
    send_anew(*b, ep, pages, 0);
    close(fd);
    munmap(pages, size);
}

TEST_P(CardPath, WithoutUserfaultfdBuffersAreCopiedAndTheUserIsTold)
{
    denied(SYS_userfaultfd, [] {
        Node from(GetParam().from.settings()), to(GetParam().to.settings());
        weft_ep_t *way = from.connect(to);
        Bytes buffer(size);
        ASSERT_OK(send_and_wait(way, 0, {}));
        ASSERT_TRUE(run_until([&] { return !to.inbox.empty(); }));
        to.inbox.clear();
        send_anew(to, way, buffer.data(), 0);
        EXPECT_HAS(usable_transport(from).detail, "registrations are not cached");
        EXPECT_HAS(query(way).protocol, "in place from 4194304 B");
    });
}

// forks.sh and fork_safe.sh run it again where libibverbs withholds registered pages from children.
TEST_P(CardPath, AForkedChildHasEveryBufferThatWasSentOrRegistered)
{
    establish();
    Bytes sent(size);
    send_anew(*b, ep, sent.data());
    const Bytes expected = sent;
    Region registered(*a, nullptr, 5000), allocated(*a, nullptr, 5000, Origin::allocated);
    EXPECT_TRUE(holds_in_a_child([&] {
        bool whole = sent == expected && registered.untouched() && allocated.untouched();
        registered.data[0]++;
        allocated.data[0]++;
        return whole;
    }));
    EXPECT_TRUE(registered.untouched());
    EXPECT_FALSE(allocated.untouched()) << "that memory is shared with a child";
    send_anew(*b, ep, sent.data());
}

TEST_P(CardPath, AForkedChildSurvivesARegionOnItsStack)
{
    utsname system{};
    ASSERT_EQ(uname(&system), 0);
    if (strverscmp(system.release, "5.12") < 0)
        GTEST_SKIP() << "this kernel cannot copy a card's pages for a child";
    volatile uint8_t on_stack[256] = {7};
    auto params = sized<weft_mem_params_t>();
    params.address = const_cast<uint8_t *>(on_stack);
    params.length = sizeof(on_stack);
    params.access = WEFT_ACCESS_WRITE;
    weft_mem_t *mem = nullptr;
    ASSERT_OK(weft_mem_register(a->context, &params, &mem));
    EXPECT_TRUE(holds_in_a_child([&] { return on_stack[0] == 7; }));
    weft_mem_release(mem);
}
