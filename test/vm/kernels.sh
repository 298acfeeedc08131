#!/bin/bash
# Runs the tests on the Soft-RoCE of Debian's default kernel, and of the newest other one that it
# has. TEST_KERNELS names other packages. Each part gets a fresh guest.
# shellcheck source=test/cli/tap.sh
. "$SRCDIR/test/cli/tap.sh"
# shellcheck source=test/gtest/versions.sh
. "$SRCDIR/test/gtest/versions.sh"

unset "${!WEFT_@}"
SRCDIR=$(realpath "$SRCDIR") # as the guest knows it
newest=$(apt-cache pkgnames linux-image- | grep -E '^linux-image-[0-9]+\.[0-9]+-amd64$' | sort -V | tail -n 1)

# part NAME COMMAND...: its cases, and that the kernel met no fault of its own.
part() {
    local name="${kernel#linux-image-}, $1"
    record "$name" "$SRCDIR/contrib/vm/run" --kernel "$kernel" --time-limit 900 \
        --add "$SRCDIR/test/vm" --add "$SRCDIR/test/cli" "${@:2}"
    relay "$name"
    check "$name: the kernel reports no fault" fails grep 'fault of its own' "$scratch/$name.log"
    if grep -qx '12[45]' "$scratch/$name.log.status"; then
        echo "Bail out! A guest has failed or hung, so no other is started."
        exit 1
    fi
}

# The cases of the model's own tests that ask for nothing but verbs, and on which Soft-RoCE follows
# the InfiniBand rules. docs/hardware.md lists where it does not.
model_cases=(
    Kernel.{RefusesAWrongTransition,KeepsWhatIsInUse,LetsAResetQpConnectAgain}
    Kernel.LosesNoDoorbellAmongThreads
    Memory.{IsWrittenAndReadBack,AWriteWithImmediateDataTakesAReceive,AWriteOfNothingNeedsNoKey}
    Memory.{CompareAndSwapReturnsTheOldValue,IsGuardedByTheRightsOfItsRegionAndItsQp}
    Memory.{AReleasedKeyStopsWorking,ABadLocalKeyIsFoundOnlyWhenTheReplyComes}
    Memory.RegistrationNeedsPagesThatAllowTheAccess
    Messages.{ArriveWholeAtEachSize,CarryImmediateDataWithoutBytes,InlineDataWrapsRoundTheRing}
    Messages.{WithTheWrongPsnNeverArrive,CqsThatAreArmedTogetherAllFire}
)

# These expect a death to be seen at once, through the pidfd that only a peer on the same port has.
same_port_cases=(
    PointToPoint.{AKilledPeerFailsEach,KillsAtRandomMoments,APeerThatDiedBeforeTheFirstSend}'*'
    PointToPoint.{APeersChildDoesNotHideItsDeath,AKilledOwnerFailsRemoteOperations}'*'
)

for kernel in ${TEST_KERNELS:-linux-image-amd64 $newest}; do
    part "tools" "$SRCDIR/test/vm/tools.sh"
    # ModelPath needs the model's faults and counters, and KernelPath stands in for it.
    TEST_ADDS=5000 part "one device" "$BUILDDIR/test/weft-test" \
        --gtest_filter='*/rc_verbs_*:Atomics.*:Keys.*:Regions.*:-ModelPath.*'
    # shellcheck disable=SC2016 # the guest expands them
    WEFT_TLS=rc_verbs WEFT_NET_DEVICES=rxe_a,rxe_b TEST_ACROSS_DEVICES=1 part "two devices" bash -c \
        '"$SRCDIR/test/vm/wire.sh" up && exec "$BUILDDIR/test/weft-test" "$@"' - \
        --gtest_filter="*_on_rxe_a_1_and_rxe_b_1:-ModelPath.*:$(IFS=: && echo "${same_port_cases[*]}")"
    TEST_DEVICE=rxe0 part "the model's cases" "$BUILDDIR/test/softmlx5/card_test" \
        --gtest_filter="$(IFS=: && echo "${model_cases[*]}")"
    check "${kernel#linux-image-}: each of the model's cases was found" grep -x "1\.\.${#model_cases[@]}" \
        "$scratch/${kernel#linux-image-}, the model's cases.log"
done
finish
