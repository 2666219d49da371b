#!/bin/sh
# Builds a small Debian guest in build/guest, unless it is up to date, and adds [targets.guest-vm] to a config file.
# Usage: guest/build.sh [CONFIG]     MIRROR=URL picks a Debian mirror other than mmdebstrap's default.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
repo=$(dirname "$here")
out=$repo/build/guest
config=${1:-$repo/gpuvet.toml}
PATH=$repo/.venv/bin:$PATH:/usr/sbin:/sbin

check_tools() {
    missing=
    for pair in qemu-system-x86_64:qemu-system-x86 mmdebstrap:mmdebstrap fakeroot:fakeroot mke2fs:e2fsprogs \
        cpio:cpio depmod:kmod ssh-keygen:openssh-client flock:util-linux python3:python3; do
        command -v "${pair%:*}" >/dev/null || missing="$missing ${pair#*:}"
    done
    # Without root, mmdebstrap needs a user namespace or, failing that, fakechroot.
    [ "$(id -u)" = 0 ] || command -v newuidmap >/dev/null || command -v fakechroot >/dev/null || missing="$missing uidmap"
    [ -e /usr/share/keyrings/debian-archive-keyring.gpg ] || missing="$missing debian-archive-keyring"
    if [ -n "$missing" ]; then
        echo "The guest cannot be built without some tools. Install them: sudo apt-get install$missing" >&2
        exit 1
    fi
}

# The kernel and busybox are only downloaded: installing the kernel would bring udev and an initramfs builder.
fetch_debian() {
    # shellcheck disable=SC2016
    mmdebstrap --variant=essential --architectures=amd64 --include=openssh-server,python3,libstdc++6,mount \
        --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/man/*' \
        --dpkgopt='path-exclude=/usr/share/locale/*' \
        --customize-hook='mkdir "$1/debs" && cd "$1/debs" && export APT_CONFIG="$MMDEBSTRAP_APT_CONFIG" &&
            apt-get -o APT::Sandbox::User=root download busybox-static \
                $(apt-cache depends linux-image-cloud-amd64 | sed -n "s/.*Depends: //p")' \
        bookworm root.tar ${MIRROR:+"$MIRROR"}
    tar -xf root.tar ./debs
    for deb in debs/*.deb; do
        dpkg-deb -x "$deb" boot
    done
}

make_initrd() {
    version=$(ls boot/lib/modules)
    mkdir -p initramfs/bin initramfs/modules
    cp boot/bin/busybox initramfs/bin
    install -m 755 "$here/init" initramfs/init
    depmod -b boot "$version"
    modprobe -d boot -S "$version" -C /dev/null -a --show-depends virtio_pci virtio_blk virtio_net pvpanic-pci >needed
    awk '$1 == "insmod" && !seen[$2]++ { print $2 }' needed | while read -r module; do
        cp "$module" initramfs/modules
        basename "$module" >>initramfs/modules/order
    done
    (cd initramfs && find . | cpio --quiet -o -H newc -R 0:0) >initrd
    cp boot/boot/vmlinuz-* vmlinuz
}

make_disk() {
    ssh-keygen -q -t ed25519 -N '' -C gpuvet-guest -f id_ed25519
    fakeroot sh -euc '
        mkdir root
        tar -xf root.tar -C root --exclude=./debs --exclude="./dev/*" --exclude="./etc/ssh/ssh_host_*"
        install -D -m 600 id_ed25519.pub root/root/.ssh/authorized_keys
        mke2fs -q -t ext4 -m 0 -d root root.img 1G >/dev/null'
}

# /dev/kvm can exist and still not run a guest, so try: with no disk, a kernel that has booted panics at once.
accelerator() {
    if timeout 10 qemu-system-x86_64 -accel kvm -cpu max -m 256 -nodefaults -display none -no-reboot -serial stdio \
        -kernel vmlinuz -append 'console=ttyS0 quiet panic=-1' </dev/null 2>&1 | grep -q 'Unable to mount root'; then
        echo "-accel kvm"
    else
        echo "-accel tcg -cpu Nehalem" # the least that numpy needs; emulated AVX and AES only slow it down
    fi
}

check_tools
mkdir -p "$out"
exec 9>"$out/lock"
flock 9
recipe=$(cat "$here/build.sh" "$here/init" | cksum)
if [ ! -e "$out/root.img" ] || [ "$(cat "$out/recipe" 2>/dev/null)" != "$recipe" ]; then
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    trap 'exit 130' INT TERM HUP
    cd "$work"
    fetch_debian
    make_initrd
    make_disk
    accelerator >accelerator
    rm -f "$out/recipe"
    mv root.img vmlinuz initrd id_ed25519 accelerator "$out"
    echo "$recipe" >"$out/recipe"
    cd "$OLDPWD"
fi
python3 "$here/add_target.py" "$out" "$config"
