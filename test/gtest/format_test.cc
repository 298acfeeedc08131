// Addresses and keys of format 1, byte by byte. Users may have stored them, so these never change.
#include "core/rkey.h"
#include "node.h"

namespace
{

using namespace std::string_literals;

Bytes bytes_of(const std::string &text)
{
    return {text.begin(), text.end()};
}

const std::string address = "WF\1\x84\0"s + // format, length
                            "\5"
                            "0.1.0" +
                            "\1\2\3\4\5\6\7\x08" + "\x39\x30\0\0"s + "\5node7" + "\3" + // entries
                            "\6future\3abc" +                        // one that is unknown
                            "\3shm\x15\1network.\0\0\0\0its name"s + // version, user 0
                            "\3tcp\x3c\1\0\x50\xc3"s + // version, no addresses, port 50000
                            "network." + std::string(32, 's') + std::string(10, '\0') +
                            "\xff\xff\x7f\0\0\1"s;

} // namespace

TEST(StoredFormats, AnAddressNamesItsProcessAndItsTransports)
{
    Node node({"WEFT_TLS=shm,tcp"});
    Bytes bytes = bytes_of(address);
    weft_ep_t *ep;
    EXPECT_EQ(node.try_connect(bytes, &ep), -EHOSTUNREACH);
    EXPECT_HAS(weft_last_error(),
               "no transport reaches node7:12345, which offers future, shm, tcp");
    EXPECT_HAS(weft_last_error(), "shm: the peer is on another host");
    EXPECT_HAS(weft_last_error(), "loopback");
}

TEST(StoredFormats, AKeyNamesItsRegionAndItsRights)
{
    Node node({"WEFT_TLS=self"});
    Bytes key =
        bytes_of("WK\1\1\3\0\0\0"s + "\1\2\3\4\5\6\7\x08" + "\0\x10\0\0\0\x7f\0\0"s +
                 "\0\0\1\0\0\0\0\0"s + std::string(8, '\0') + "a memory" + std::string(24, 'k'));
    weft_rkey_t *rkey;
    ASSERT_OK(weft_rkey_unpack(node.connect(node), key.data(), key.size(), &rkey));
    EXPECT_EQ(rkey->id, 0x0807060504030201U);
    EXPECT_EQ(rkey->remote.address, 0x7f0000001000U);
    EXPECT_EQ(rkey->remote.length, 65536U);
    EXPECT_EQ(rkey->remote.access, uint32_t{WEFT_ACCESS_READ | WEFT_ACCESS_WRITE});
    EXPECT_EQ(rkey->entry_count, 1U);
    weft_rkey_release(rkey);
}
