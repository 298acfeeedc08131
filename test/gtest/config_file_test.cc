// The settings file, as people save it.
#include <sys/mman.h>

#include "core/mem/context.h"
#include "node.h"

namespace
{

using namespace std::string_literals;

class ConfigFile : public testing::Test
{
protected:
    int fd = memfd_create("weft.conf", MFD_CLOEXEC);
    std::string path = "/proc/self/fd/" + std::to_string(fd);

    void TearDown() override { close(fd); }

    // "TRANSPORTS BYTES" for WEFT_TLS and WEFT_ZCOPY_MIN, or the error.
    std::string read(const std::string &text, Settings settings = {})
    {
        weft_context_t *context;
        EXPECT_EQ(ftruncate(fd, 0), 0);
        EXPECT_EQ(pwrite(fd, text.data(), text.size(), 0), static_cast<ssize_t>(text.size()));
        settings.insert(settings.begin(), "WEFT_CONFIG_FILE=" + path);
        if (open_context(settings, &context))
            return weft_last_error();
        std::string result = weft_setting_text(&context->env, "WEFT_TLS") + " "s +
                             std::to_string(weft_setting_number(&context->env, "WEFT_ZCOPY_MIN"));
        weft_close(context);
        return result;
    }
};

TEST_F(ConfigFile, GivesOneResultHoweverItIsSaved)
{
    LogCapture log;
    for (const char *text : {
             "WEFT_TLS=self\nWEFT_ZCOPY_MIN=64k\n",
             "WEFT_TLS=self\r\nWEFT_ZCOPY_MIN=64KiB",
             "WEFT_TLS=self\rWEFT_ZCOPY_MIN=65536\r",
             "\xef\xbb\xbfWEFT_TLS=self\nWEFT_ZCOPY_MIN=64 KB\n",
             "export WEFT_TLS=\"self\"\n\texport  WEFT_ZCOPY_MIN='64k'\n",
             "# it's a note\n\n; another\nWEFT_TLS=self # \"why\nWEFT_ZCOPY_MIN=64k\t#\n",
             "  weft_tls = self  \nWeft_Zcopy_Min\xc2\xa0=\xc2\xa0 64K\xc2\xa0\n",
             "WEFT_TLS=tcp\nWEFT_ZCOPY_MIN=64k\nWEFT_TLS=self\nWEFT_SHM_RING= # default\n",
         })
        EXPECT_EQ(read(text), "self 65536") << text;
    EXPECT_EQ(log.text(), "");
}

TEST_F(ConfigFile, TheEnvironmentAndTheProgramWin)
{
    const char *text = "WEFT_TLS=self\nWEFT_ZCOPY_MIN=64k\n";
    setenv("WEFT_ZCOPY_MIN", "7", 1);
    EXPECT_EQ(read(text, {"WEFT_TLS=shm"}), "shm 7");
    setenv("WEFT_ZCOPY_MIN", "", 1);
    EXPECT_EQ(read(text), "self 65536");
    unsetenv("WEFT_ZCOPY_MIN");
}

TEST_F(ConfigFile, AMistakeIsNamedWithItsLine)
{
    const std::pair<std::string, std::string> mistakes[] = {
        {"WEFT_TLS self", "expected NAME=value"},
        {"WEFT_TLS=\"self", "a quote is not closed"},
        {"WEFT_XRC_FILE=$HOME/x", "variables are not expanded"},
        {"WEFT_ZCOPY_MIN=64q", "WEFT_ZCOPY_MIN=64q (from the file): expected a size"},
        {"WEFT_TLS=shn", "WEFT_TLS=shn: 'shn' is not a transport"},
        {"WEFT_NET_DEVICES=no_such0", "WEFT_NET_DEVICES"},
        {"W\0E\0"s, "it is not plain text"},
    };
    for (const auto &[line, cause] : mistakes)
        EXPECT_HAS(read("# first\r\n\r\n" + line + "\r\n"), path + ":3: " + cause);
}

TEST_F(ConfigFile, AnUnknownNameGetsAWarningWithTheNearest)
{
    LogCapture log;
    EXPECT_EQ(read("WEFT_TLS=self\nWEFT_ZCOPYMIN=1\nWEFT_TLS:x=tcp\n"), "self 16384");
    EXPECT_HAS(log.text(),
               path + ":2: WEFT_ZCOPYMIN is not a setting; the nearest is WEFT_ZCOPY_MIN");
}

TEST_F(ConfigFile, OneThatCannotBeReadIsAnError)
{
    EXPECT_HAS(read("", {"WEFT_CONFIG_FILE=/no/such"}), "/no/such: cannot read it: No such file");
    EXPECT_HAS(read("", {"WEFT_CONFIG_FILE=/"}), "Is a directory");
    EXPECT_HAS(read("", {"WEFT_CONFIG_FILE=/dev/zero"}), "over 1 MiB");
}

} // namespace
