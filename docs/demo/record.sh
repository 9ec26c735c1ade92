#!/bin/bash
# Remake sysroot/ and perf.data: build the program, and record it with perf in an emulated aarch64 machine.
# Needs Debian 12 with gcc-aarch64-linux-gnu, qemu-system-arm, mmdebstrap and cpio.
set -euo pipefail
cd "$(dirname "$0")"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# No frame pointers, so only the tables can unwind it; return addresses are signed.
mkdir -p sysroot/usr/bin
aarch64-linux-gnu-gcc -O2 -g -ffile-prefix-map="$PWD"=. -fomit-frame-pointer -mbranch-protection=standard \
  -fno-optimize-sibling-calls -ffreestanding -fasynchronous-unwind-tables -nostdlib -static \
  -Wl,--build-id,--eh-frame-hdr,-z,max-page-size=4096 -o sysroot/usr/bin/wordcount wordcount.c

mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p)
mmdebstrap --quiet --variant=extract --architectures=arm64 \
  --include=linux-image-cloud-arm64,linux-perf,busybox-static bookworm "$work/debian" "deb $mirror bookworm main"

guest=$work/guest
mkdir -p "$guest"/{bin,dev,lib,proc,sys,tmp,usr/bin}
cp -a "$work"/debian/{,usr/}lib/aarch64-linux-gnu/*.so* "$guest/lib"
cp "$work/debian/bin/busybox" "$guest/bin"
cp "$work/debian/usr/bin/perf" sysroot/usr/bin/wordcount "$guest/usr/bin"
# The recording leaves through the console, which needs no kernel module.
cat > "$guest/init" <<'INIT'
#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t devtmpfs dev /dev
hostname demo
cd /tmp
/usr/bin/perf record -e cpu-clock:u -F 499 --call-graph dwarf,640 --no-buildid-cache /usr/bin/wordcount
gzip < perf.data | base64 | sed 's/^/data:/'
poweroff -f
INIT
chmod +x "$guest/init"
(cd "$guest" && find . | cpio --quiet -o -H newc) > "$work/initramfs"

qemu-system-aarch64 -M virt -cpu max,pauth-impdef=on,sve=off,sme=off -smp 1 -m 1024 \
  -nic none -display none -no-reboot -serial "file:$work/console" \
  -kernel "$work"/debian/boot/vmlinuz-* -initrd "$work/initramfs" -append 'console=ttyAMA0 quiet panic=-1'
grep -v '^data:' "$work/console"
sed -n 's/^data://p' "$work/console" | tr -d '\r' | base64 -d | gunzip > "$work/perf.data"
mv "$work/perf.data" perf.data
