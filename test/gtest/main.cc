// The entry point of every GoogleTest program: adds one TAP line a case, for `make check`.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdio>
#include <string>

namespace
{

class TapPrinter : public testing::EmptyTestEventListener
{
    int count_ = 0;

    static std::string skip_reason(const testing::TestResult &result)
    {
        std::string reason;
        for (int i = 0; i < result.total_part_count(); i++)
            if (result.GetTestPartResult(i).skipped())
                reason = result.GetTestPartResult(i).message();
        std::replace(reason.begin(), reason.end(), '\n', ' ');
        return reason;
    }

    void OnTestEnd(const testing::TestInfo &test) override
    {
        const testing::TestResult &result = *test.result();
        std::printf("%s %d - %s.%s", result.Failed() ? "not ok" : "ok", ++count_,
                    test.test_suite_name(), test.name());
        if (result.Skipped())
            std::printf(" # SKIP %s", skip_reason(result).c_str());
        std::printf("\n");
        std::fflush(stdout);
    }

    // The plan comes last, so a program that dies halfway is reported as an error.
    void OnTestProgramEnd(const testing::UnitTest &) override { std::printf("1..%d\n", count_); }
};

} // namespace

int main(int argc, char **argv)
{
    testing::InitGoogleTest(&argc, argv);
    testing::UnitTest::GetInstance()->listeners().Append(new TapPrinter);
    return RUN_ALL_TESTS();
}
