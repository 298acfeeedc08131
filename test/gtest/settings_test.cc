// Settings, the choice of transports, addresses, and the log.
#include <random>
#include <set>

#include "config.h"
#include "core/mem/context.h"
#include "fixtures.h"

namespace
{

// The usable transports under a setting, or the error.
std::string usable(const std::string &setting)
{
    weft_context_t *context;
    if (open_context({setting}, &context))
        return weft_last_error();
    std::string names;
    auto info = sized<weft_transport_info_t>();
    for (size_t i = 0; weft_transport_query(context, i, &info) == 0; i++)
        if (info.usable)
            names += std::string(info.transport) + " ";
    weft_close(context);
    return names;
}

uint64_t number(const std::string &name, const std::string &value)
{
    Node node({"WEFT_TLS=self", name + "=" + value});
    return weft_setting_number(&node.context->env, name.c_str());
}

std::string value_and_source(const Settings &settings, const std::string &name)
{
    Node node(settings);
    auto info = sized<weft_setting_info_t>();
    for (size_t i = 0; weft_setting_query(node.context, i, &info) == 0; i++)
        if (info.name == name)
            return std::string(info.value) + " " + info.source;
    return "";
}

} // namespace

TEST(Choice, IgnoresCaseAndSpaces)
{
    for (const char *text : {"shm,self", " SHM , Self ", "self shm", "shm,,self,"})
        EXPECT_EQ(usable(std::string("WEFT_TLS=") + text), "self shm ") << text;
}

TEST(Choice, ACaretExcludesEveryNameAfterIt)
{
    std::string rest = usable("WEFT_TLS=all").substr(strlen("self shm "));
    EXPECT_EQ(usable("WEFT_TLS=^self"), "shm " + rest);
    EXPECT_EQ(usable("WEFT_TLS=^ self, rc"), usable("WEFT_TLS=all,^rc_verbs,^rc_mlx5,^self"));
    EXPECT_EQ(usable("WEFT_TLS=self,shm,^shm"), "self ");
    EXPECT_HAS(usable("WEFT_TLS=^"), "a name must follow");
}

TEST(Choice, AnUnknownNameGetsTheNearestAndTheList)
{
    std::string error = usable("WEFT_TLS=self,rc_mlx");
    EXPECT_HAS(error, "'rc_mlx' is not a transport; the nearest is 'rc_mlx5'");
    EXPECT_HAS(error, "Available: self; shm");
}

TEST(Choice, OneThatLeavesNothingSaysWhatThereIs)
{
    std::string error = usable("WEFT_TLS=^all");
    EXPECT_HAS(error, "leaves no usable transport. Available: self; shm");
}

TEST(Choice, AnUnknownDeviceIsAnError)
{
    std::string error = usable("WEFT_NET_DEVICES=mlx5_99:1");
    EXPECT_HAS(error, "'mlx5_99:1' is no RDMA port, interface or address");
    EXPECT_HAS(error, "Available: ");
}

TEST(Choice, EachPeerGetsTheBestTransportThatReachesIt)
{
    for (const Path &path : point_to_point_paths()) {
        Node b(path.to.settings()), any({"WEFT_TLS=all," + path.to.name});
        weft_ep_t *ep = any.connect(b);
        ASSERT_OK(send_and_wait(ep, 0, pattern(8, 1)));
        weft_ep_info_t info = query(ep);
        EXPECT_EQ(std::string(info.transport, 3), path.to.name.substr(0, 3));
        EXPECT_HAS(info.why, "self: the peer does not offer it");
    }
    Node a({}), b({});
    EXPECT_STREQ(query(a.connect(a)).transport, "self");
    weft_ep_t *ep = a.connect(b);
    weft_set_error("an earlier failure");
    weft_ep_info_t info = query(ep);
    EXPECT_STREQ(weft_last_error(), "an earlier failure");
    EXPECT_STREQ(info.transport, "shm");
    EXPECT_HAS(info.why, "self: the peer is another worker");
}

TEST(Choice, NoSharedTransportIsAnErrorThatExplainsEach)
{
    Node a({"WEFT_TLS=self"}), b({"WEFT_TLS=self,shm"});
    weft_ep_t *ep;
    EXPECT_EQ(a.try_connect(b.address(), &ep), -EHOSTUNREACH);
    EXPECT_HAS(weft_last_error(), "which offers self, shm");
    EXPECT_HAS(weft_last_error(), "self: the peer is another worker");
    EXPECT_HAS(weft_last_error(), "shm: WEFT_TLS excludes it");
}

TEST(Choice, APathThatFailsToConnectGivesWayToTheNext)
{
    if (point_to_point_paths().size() < 2)
        GTEST_SKIP() << "only one transport reaches other workers";
    Node a({}), b({});
    Bytes address = b.address();
    const uint8_t entry[] = {3, 's', 'h', 'm'};
    auto at = std::search(address.begin(), address.end(), entry, entry + sizeof(entry));
    at[sizeof(entry) + at[sizeof(entry)]] ^= 1; // the last byte of its socket's name
    LogCapture log;
    weft_ep_t *ep = a.connect(address);
    ASSERT_OK(send_and_wait(ep, 0, pattern(8, 1)));
    EXPECT_STRNE(query(ep).transport, "shm");
    EXPECT_HAS(query(ep).why, "shm: the peer has exited");
    EXPECT_HAS(log.text(), "as better paths failed");
}

TEST(Settings, NumbersTakeUnits)
{
    for (const char *text : {"65536", "64k", "64K", "64KiB", " 64 kb ", "0.0625m"})
        EXPECT_EQ(number("WEFT_ZCOPY_MIN", text), 65536U) << text;
    for (const char *text : {"1.5", "1.5s", "1500ms", "1500000us", "0.025min"})
        EXPECT_EQ(number("WEFT_PEER_TIMEOUT", text), 1500000000U) << text;
    EXPECT_EQ(number("WEFT_PEER_TIMEOUT", "OFF"), 0U);
    EXPECT_EQ(number("WEFT_SHM_RING", "auto"), WEFT_AUTO);
#ifdef HAVE_RDMA
    for (const char *text : {"off", "0", "No"})
        EXPECT_EQ(number("WEFT_MLX5_DEVX", text), 0U) << text;
    EXPECT_EQ(number("WEFT_MLX5_DEVX", "Auto"), WEFT_AUTO);
#endif
    for (const char *text : {"5000-5001", "5000 - 5001"})
        EXPECT_EQ(number("WEFT_TCP_PORTS", text), 5000U | 5001U << 16) << text;
}

TEST(Settings, ABadValueIsNamedWithWhatWasExpected)
{
    for (const char *text : {"soon", "-1", "5 parsecs", "1ms", "99999999999999999999999", "."})
        EXPECT_EQ(usable(std::string("WEFT_PEER_TIMEOUT=") + text),
                  std::string("WEFT_PEER_TIMEOUT=") + text +
                      " (from the program): expected a time from 10ms to 24h, or off");
    EXPECT_HAS(usable("WEFT_SHM_RING=100k"), "expected a power of two from 32k to 16m, or auto");
    EXPECT_HAS(usable("WEFT_LOG_LEVEL=loud"), "expected one of error|warn|info|debug");
    EXPECT_HAS(usable("WEFT_TCP_PORTS=9-8"), "expected LOW-HIGH");
    EXPECT_HAS(usable("WEFT_TSL=shm"), "the nearest is WEFT_TLS");
    EXPECT_HAS(usable("WEFT_TLS"), "is not NAME=value");
}

TEST(Settings, TheProgramWinsOverTheEnvironment)
{
    const char *name = "WEFT_CLOSE_TIMEOUT";
    EXPECT_EQ(value_and_source({}, name), "1s default");
    setenv(name, "2s", 1);
    EXPECT_EQ(value_and_source({}, name), "2s environment");
    EXPECT_EQ(value_and_source({"WEFT_CLOSE_TIMEOUT=3s"}, name), "3s program");
    unsetenv(name);
}

TEST(Settings, AnUnknownVariableGetsAWarning)
{
    LogCapture log;
    setenv("WEFT_NET_DEVICE", "lo", 1);
    usable("WEFT_TLS=self");
    unsetenv("WEFT_NET_DEVICE");
    EXPECT_HAS(log.text(), "WEFT_NET_DEVICE is not a setting; the nearest is WEFT_NET_DEVICES");
}

TEST(Version, TheHeadersHaveTheLibrarys)
{
    EXPECT_EQ(weft_version(), std::to_string(WEFT_VERSION_MAJOR) + "." +
                                  std::to_string(WEFT_VERSION_MINOR) + "." +
                                  std::to_string(WEFT_VERSION_PATCH));
}

TEST(Structs, ALongerOneIsTakenOnlyIfItsNewFieldsAreZero)
{
    struct {
        weft_params_t params;
        uint64_t later;
    } longer = {{sizeof(longer), nullptr}, 1};
    weft_context_t *context;
    EXPECT_EQ(weft_open(&longer.params, &context), -E2BIG);
    longer.later = 0;
    ASSERT_OK(weft_open(&longer.params, &context));

    weft_transport_info_t shorter{};
    shorter.size = offsetof(weft_transport_info_t, why);
    EXPECT_OK(weft_transport_query(context, 0, &shorter));
    EXPECT_STREQ(shorter.transport, "self");
    EXPECT_EQ(shorter.why, nullptr);
    shorter.size = 0;
    EXPECT_EQ(weft_transport_query(context, 0, &shorter), -EINVAL);
    EXPECT_HAS(weft_last_error(), "sizeof(weft_transport_info_t)");
    weft_close(context);
}

TEST(Addresses, OneThatIsCutShortIsRefusedAndPaddingIsNot)
{
    Node a({}), b({});
    Bytes address = b.address();
    weft_ep_t *ep;
    for (size_t length = 0; length < address.size(); length++) {
        ASSERT_EQ(a.try_connect(Bytes(address.begin(), address.begin() + length), &ep), -EINVAL);
        EXPECT_HAS(weft_last_error(), "weft_worker_address()");
    }
    address.resize(WEFT_MAX_ADDRESS);
    EXPECT_OK(a.try_connect(address, &ep));
}

TEST(Addresses, DamagedOnesAreReadSafely)
{
    Node a({}), b({});
    std::mt19937 random(5);
    int refused = 0;
    for (int i = 0; i < 3000; i++) {
        Bytes address = b.address();
        for (int edits = 1 + i % 4; edits; edits--)
            address[random() % address.size()] = uint8_t(random());
        weft_ep_t *ep;
        if (a.try_connect(address, &ep))
            refused++;
        else
            EXPECT_GT(strlen(query(ep).why), 0U);
    }
    EXPECT_GT(refused, 100);
}

TEST(Addresses, AnotherFormatNamesBothVersions)
{
    Node a({});
    weft_ep_t *ep;
    EXPECT_EQ(a.try_connect({'W', 'F', 1, 11, 0, 5, '0', '.', '1', '.', '0'}, &ep),
              -EPROTONOSUPPORT);
    EXPECT_HAS(weft_last_error(), "the peer runs Weft 0.1.0");
    EXPECT_HAS(weft_last_error(), std::string("this process runs Weft ") + weft_version());
}

TEST_P(EachTransport, AnotherVersionOfItNamesBothVersions)
{
    Bytes address = b->address();
    const std::string host = weft_host(&a->context->env)->name;
    size_t release = 6, entry = release + strlen(weft_version()) + 12 + 1 + host.size() + 1;
    address[release] = '9';
    address[entry + 1 + address[entry] + 1] = 200;
    weft_ep_t *other;
    ASSERT_EQ(a->try_connect(address, &other), -EHOSTUNREACH);
    EXPECT_HAS(weft_last_error(), "It runs Weft 9.");
    EXPECT_HAS(weft_last_error(), std::string("this process Weft ") + weft_version());
    const std::set<std::string> own = {"shm", "tcp", "rc_verbs", "rc_mlx5", "dc_mlx5", "xrc"};
    if (own.count(GetParam().to.name)) {
        EXPECT_HAS(weft_last_error(), "version 200 of this transport, and this process has ");
    }
}

TEST(Limits, AnAddressOrAKeyPastItsLimitNamesIt)
{
    Node a({"WEFT_TLS=self"});
    Bytes address = a.address(), key = {'W', 'K', 1, 255};
    address.resize(2048);
    address[3] = 0;
    address[4] = 8;
    key.resize(9000);
    weft_ep_t *ep;
    weft_rkey_t *rkey;
    EXPECT_EQ(a.try_connect(address, &ep), -EINVAL);
    EXPECT_HAS(weft_last_error(), "claims 2048 bytes, and the limit is 1024");
    EXPECT_EQ(weft_rkey_unpack(a.connect(a), key.data(), key.size(), &rkey), -EINVAL);
    EXPECT_HAS(weft_last_error(), "the limit is 512");
}

TEST(Log, HandlersFormAStackAndEachHasItsLevel)
{
    LogCapture below(WEFT_LOG_DEBUG);
    {
        LogCapture above(WEFT_LOG_WARN);
        weft_log(WEFT_LOG_WARN, "one");
        weft_log(WEFT_LOG_DEBUG, "two");
        EXPECT_EQ(above.text(), "one\n");
    }
    int passed = 0;
    auto pass_on = [](void *count, weft_log_level_t, const char *) {
        return ++*static_cast<int *>(count) * 0;
    };
    ASSERT_OK(weft_log_push(WEFT_LOG_INFO, pass_on, &passed));
    weft_log(WEFT_LOG_ERROR, "three");
    ASSERT_OK(weft_log_pop());
    EXPECT_EQ(passed, 1);
    EXPECT_EQ(below.text(), "two\nthree\n");
}

TEST(Log, PoppingAnEmptyStackIsAnError)
{
    EXPECT_EQ(weft_log_pop(), -ENOENT);
}
