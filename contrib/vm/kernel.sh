# shellcheck shell=bash
# Downloads a kernel package of Debian's and unpacks what the guest needs of it. Nothing is installed.

# Soft-RoCE with its checksum, the RDMA CM, links and a switch, and the means to lose packets.
guest_modules=(crc32_generic rdma_rxe rdma_ucm veth bridge sch_netem)

# image_of PACKAGE: the package that holds the kernel, which a meta-package only depends on.
image_of() {
    local image
    apt-cache show "$1" 2>/dev/null | grep '^Filename: ' >/dev/null || return
    image=$(apt-cache depends "$1" | sed -n 's/^ *Depends: \(linux-image-.*\)/\1/p' | head -n 1)
    echo "${image:-$1}"
}

# unpack_kernel PACKAGE SCRATCH FOLDER: leaves vmlinuz there, and modules/ named in loading order.
unpack_kernel() {
    local tree=$2/tree folder=$3 release count=10 file
    (cd "$2" && apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$1") >&2 &&
        dpkg-deb -x "$2"/*.deb "$tree" || return
    [ -d "$tree/lib" ] || ln -s usr/lib "$tree/lib"
    mkdir -p "$folder/modules" && cp "$tree"/boot/vmlinuz-* "$folder/vmlinuz" || return
    release=$(ls "$tree/lib/modules")
    depmod -b "$tree" "$release" &&
        modprobe -d "$tree" -S "$release" -C /dev/null --show-depends -a "${guest_modules[@]}" \
            >"$2/order" || return
    while read -r file; do
        cp "$file" "$folder/modules/$((count++))-${file##*/}" || return
    done < <(awk '$1 == "insmod" && !seen[$2]++ { print $2 }' "$2/order")
}

# find_kernel PACKAGE SCRATCH CACHE: prints the kernel's folder in CACHE, which it fills on first use.
find_kernel() {
    local folder=$3/$1 image
    if [ "$(cat "$folder/wanted" 2>&1)" != "${guest_modules[*]}" ]; then
        if ! image=$(image_of "$1"); then
            echo "apt knows no kernel package $1: run apt-get update, or choose one from" \
                "apt-cache search '^linux-image-.*amd64'" >&2
            return 1
        fi
        echo "Downloading $image, to unpack it in $folder" >&2
        mkdir "$2/kernel"
        if ! unpack_kernel "$image" "$2/kernel" "$2/kernel/kept"; then
            echo "Cannot take a kernel with ${guest_modules[*]} from $image: run" \
                "apt-get update, or choose another with --kernel" >&2
            return 1
        fi
        echo "${guest_modules[*]}" >"$2/kernel/kept/wanted"
        rm -rf "$folder" && mv "$2/kernel/kept" "$folder" && rm -r "$2/kernel" || return
    fi
    echo "$folder"
}
