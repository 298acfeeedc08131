#!/bin/bash
# The cases about fork(), under the version number of a kernel that cannot copy a card's pages.
exec setarch --uname-2.6 "$SRCDIR/test/gtest/suite.sh" --gtest_filter='*Fork*:*APeersChild*'
