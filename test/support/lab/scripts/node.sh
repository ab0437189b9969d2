#!/bin/bash
# node.sh DIR HOSTNAME KUBELET...: process 1 of a node's namespaces. Runs containerd, and kubelet while DIR/kubelet.on exists.
set -eu
dir=$1
hostname "$2"
for path in /run /var/log /var/lib/{kubelet,cni,containerd}; do mount -t tmpfs tmpfs "$path"; done

# kubelet writes these settings, and they belong to the whole machine: give it files that already say so.
mkdir /run/sysctl
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  key=${setting%=*}
  echo "${setting#*=}" >"/run/sysctl/${key##*/}"
  mount --bind "/run/sysctl/${key##*/}" "/proc/sys/$key"
done

# Mounted anew, each cgroup tree starts at the caller's cgroup, so pods stay under its limits.
while read -r type options path; do
  umount "$path"
  mount -t "$type" -o "$options" cgroup "$path"
done <<<"$(awk '$3 ~ /^cgroup2?$/ {print $3, $4, $2}' /proc/mounts)"
mount --make-rshared /

# Every pull goes to a closed port of this node, so it fails at once and no registry is ever looked up.
HTTPS_PROXY=http://127.0.0.1:1 HTTP_PROXY=http://127.0.0.1:1 containerd --config "$dir/containerd.toml" &
while true; do
  until [[ -e $dir/kubelet.on ]]; do sleep 0.2; done
  "${@:3}" &
  echo $! >/run/kubelet.pid
  wait $! || sleep 0.2
done
