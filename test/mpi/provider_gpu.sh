#!/bin/bash
# Runs the provider's cases of GPU memory on softcuda.
exec softcuda bash "$SRCDIR/test/mpi/provider.sh" --gtest_filter='*.Gpu*'
