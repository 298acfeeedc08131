// The heap of timers, against a sorted set.
#include <gtest/gtest.h>

#include <random>
#include <set>

#include "base/timers.h"

TEST(Timers, TheRootIsAlwaysTheEarliest)
{
    std::mt19937_64 random(1); // NOLINT(cert-msc32-c,cert-msc51-cpp)
    std::vector<weft_timer_t> timers(300);
    std::multiset<uint64_t> deadlines;
    weft_timer_t *root = nullptr;
    for (int step = 0; step < 50000; step++) {
        weft_timer_t *timer = root && random() % 4 == 0 ? root : &timers[random() % timers.size()];
        if (timer->link)
            deadlines.erase(deadlines.find(timer->deadline));
        weft_timers_remove(&root, timer);
        if (random() % 3) {
            timer->deadline = random() % 1000;
            deadlines.insert(timer->deadline);
            weft_timers_add(&root, timer);
        }
        ASSERT_EQ(!root, deadlines.empty());
        ASSERT_TRUE(!root || root->deadline == *deadlines.begin());
    }
}
