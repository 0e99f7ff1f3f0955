#!/bin/busybox sh
# The guest's first process. It mounts the host's root, and there runs the command that run.sh packed beside it.
set -eu
/bin/busybox --install -s /bin
for module in $(cat /modules/order); do insmod "/modules/$module"; done

mkdir /host /memory /guest
mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 root /host
mount -t tmpfs memory /memory
mkdir /memory/upper /memory/work
mount -t overlay -o lowerdir=/host,upperdir=/memory/upper,workdir=/memory/work root /guest

mount -t proc proc /guest/proc
mount -t sysfs sysfs /guest/sys
mount -t securityfs securityfs /guest/sys/kernel/security
mount -t devtmpfs devtmpfs /guest/dev
mkdir /guest/dev/pts /guest/dev/shm
mount -t devpts devpts /guest/dev/pts
mount -t tmpfs shm /guest/dev/shm
mount -t tmpfs -o mode=755 run /guest/run
ln -s /proc/self/fd /guest/dev/fd
ln -s /proc/self/fd/0 /guest/dev/stdin
ln -s /proc/self/fd/1 /guest/dev/stdout
ln -s /proc/self/fd/2 /guest/dev/stderr

# The kernel loads modules on demand, as on a user's host. Only udev would make the nodes that ask for these two.
chroot /guest /bin/mkdir -p /lib/modules
chroot /guest /bin/mount --bind "$(cat /cache)/lib/modules" /lib/modules
chroot /guest /sbin/modprobe --all tun ppp_generic
chmod 666 /guest/dev/net/tun

cp /command /guest/run/command
# Closing a serial port waits for what it has yet to send.
exec switch_root /guest /bin/bash -c '
  bash /run/command </dev/null 2>&1 | cat >/dev/ttyS0
  echo "${PIPESTATUS[0]}" >/dev/ttyS2
  echo b >/proc/sysrq-trigger'
