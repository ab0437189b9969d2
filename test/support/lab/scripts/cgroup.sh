#!/bin/bash
# cgroup.sh LIST NAME COMMAND...: runs a command in new cgroups below the caller's, and notes them in LIST for removal.
set -eu
list=$1 name=$2
while IFS=: read -r _ controllers own; do
  root=$(awk -v want="${controllers%%,*}" '
    (want == "" && $3 == "cgroup2") || ($3 == "cgroup" && index("," $4 ",", "," want ",")) {print $2; exit}' /proc/mounts)
  [[ -n $root && -d $root$own ]] || continue
  path=$root${own%/}/$name
  echo "$path" >>"$list"
  mkdir -p "$path"
  if [[ $controllers == *cpuset* ]]; then
    for file in cpuset.cpus cpuset.mems; do cat "$path/../$file" >"$path/$file"; done
  fi
  echo $$ >"$path/cgroup.procs"
done <<<"$(</proc/self/cgroup)"
exec unshare --cgroup "${@:3}"
