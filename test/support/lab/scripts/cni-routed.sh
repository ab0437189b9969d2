#!/bin/sh
# A CNI plugin that takes addresses from host-local, and leaves the rest to routed-pod.sh.
set -e
device=cali$(printf %.11s "$CNI_CONTAINERID")
case $CNI_COMMAND in
  VERSION) echo '{"cniVersion":"0.4.0","supportedVersions":["0.4.0"]}' ;;
  DEL)
    "$CNI_PATH/host-local"
    ip link delete "$device" 2>/dev/null || true
    ;;
  ADD)
    set -- $("$CNI_PATH/host-local" | sed -n 's|.*"address": *"\([^/]*\)/.*|\1|p')
    sh "$CNI_PATH/routed-pod.sh" "$device" "$CNI_NETNS" "$1" "$2" >&2
    cat <<RESULT
{"cniVersion":"0.4.0","interfaces":[{"name":"eth0","sandbox":"$CNI_NETNS"}],
"ips":[{"version":"4","address":"$1/32","interface":0},{"version":"6","address":"$2/128","interface":0}]}
RESULT
    ;;
esac
