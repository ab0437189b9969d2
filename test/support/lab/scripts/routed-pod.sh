#!/bin/sh
# routed-pod.sh DEVICE NETNS ADDRESS ADDRESS6: connects a pod as Calico does, with a route to it and no bridge.
set -e
device=$1 netns=$2 address=$3 address6=$4
ip link add "$device" address ee:ee:ee:ee:ee:ee type veth peer name eth0 netns "$netns"
sysctl -qw "net.ipv4.conf.$device.proxy_arp=1" "net.ipv4.neigh.$device.proxy_delay=0"
ip link set "$device" up
nsenter "--net=$netns" sh -ec "
  sysctl -qw net.ipv6.conf.eth0.accept_dad=0
  ip link set eth0 up
  ip address add $address/32 dev eth0
  ip address add $address6/128 dev eth0 nodad
  ip route add 169.254.1.1 dev eth0 scope link
  ip route add default via 169.254.1.1 dev eth0
  ip -6 route add default via fe80::ecee:eeff:feee:eeee dev eth0"
ip route replace "$address" dev "$device" scope link
ip -6 route replace "$address6" dev "$device"
