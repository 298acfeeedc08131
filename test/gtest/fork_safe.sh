#!/bin/bash
# The cases about fork(), where the program has asked libibverbs to withhold a card's pages.
RDMAV_FORK_SAFE=1 exec "$SRCDIR/test/gtest/suite.sh" --gtest_filter='*Fork*'
