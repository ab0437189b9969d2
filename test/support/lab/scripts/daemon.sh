#!/bin/bash
# daemon.sh start PIDFILE LOG COMMAND... | stop PIDFILE | signal PIDFILE SIGNAL | pid PIDFILE
# A daemon is process 1 of its own pid namespace, so stopping it stops all that it started.
set -eu
action=$1 file=$2

# Sets `started`. With the start time, a pid that has been used again is never taken for ours.
alive() {
  local stat
  { read -ra stat <"/proc/$1/stat"; } 2>/dev/null && [[ ${stat[2]} != Z ]] && started=${stat[21]}
}

# Sets `outer` (unshare) and `inner` (the daemon).
running() {
  local recorded
  [[ -f $file ]] && read -r outer recorded <"$file" && alive "$outer" && [[ $started == "$recorded" ]] || return 1
  inner=$(pgrep -P "$outer" || true)
}

case $action in
  start)
    setsid unshare --pid --fork --kill-child --mount-proc "${@:4}" </dev/null >"$3" 2>&1 &
    alive $! && echo "$! $started" >"$file"
    ;;
  stop)
    if running; then
      kill -KILL "${inner:-$outer}" 2>/dev/null || true
      while alive "$outer"; do sleep 0.05; done
    fi
    rm -f "$file"
    ;;
  signal) running && kill "-$3" "$inner" ;;
  pid) running && echo "$inner" ;;
esac
