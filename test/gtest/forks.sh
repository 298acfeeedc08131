#!/bin/bash
# The cases about fork() where libibverbs withholds a card's pages from a child: because it is asked
# to, and then under the version number of a kernel that cannot copy them.
RDMAV_FORK_SAFE=1 "$SRCDIR/test/gtest/suite.sh" --gtest_filter='*Fork*' || exit
exec setarch --uname-2.6 "$SRCDIR/test/gtest/suite.sh" --gtest_filter='*Fork*:*APeersChild*'
