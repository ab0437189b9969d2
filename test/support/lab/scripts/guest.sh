#!/bin/bash
# Process 1 of a virtual machine. Runs the jobs whose names arrive on its second serial port, so it needs no network.
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t cgroup2 cgroup /sys/fs/cgroup
mount -t tmpfs tmpfs /run
ln -s /proc/self/fd /dev/fd
mkdir -p /dev/pts
mount -t devpts devpts /dev/pts
mount --bind "$LAB_MODULES" /lib/modules
mount -t tmpfs tmpfs /tmp
modprobe -a virtio_net overlay dummy nf_conntrack ip_vs ip_vs_rr ip_vs_wrr ip_vs_sh ip_vs_lc ip_set
hostname "$LAB_HOST"

exec 3</dev/ttyS1
stty raw -echo <&3
touch "$LAB_STATE/$LAB_HOST/booted"
while read -r name <&3; do
  job=$LAB_STATE/jobs/$name
  (
    (. "$job/command") <"$job/stdin" >"$job/stdout" 2>"$job/stderr" 3<&-
    echo $? >"$job/status"
  ) &
done
