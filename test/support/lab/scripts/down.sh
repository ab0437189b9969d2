#!/bin/bash
# down.sh NAME: removes the processes, namespaces, cgroups and files of the lab that this copy belongs to.
name=$1
state=$(dirname "$(dirname "$0")")
[[ $state == */proxy-doctor-$name ]] || exit 2

for file in "$state"/pids/*; do bash "$state/scripts/daemon.sh" stop "$file" & done
wait
for path in "/run/netns/$name".*; do
  [[ -e $path ]] || continue
  ip netns pids "${path##*/}" | xargs -r kill -KILL 2>/dev/null
  ip netns delete "${path##*/}"
done
if [[ -f $state/cgroups ]]; then
  while read -r path; do
    for _ in {1..50}; do
      [[ -d $path ]] || break
      find "$path" -depth -type d -exec rmdir {} + 2>/dev/null || sleep 0.1
    done
  done <"$state/cgroups"
fi
rm -rf "$state"
