#!/bin/sh
# echo.sh NAME ADDRESS LISTENER...: answers "NAME PORT CLIENT" on each listener, such as udp:53. ADDRESS may be "any".
# Answers are 100 bytes long, so that a client knows when it has all of one.
name=$1 address=$2
shift 2
for listener; do
  port=${listener#*:}
  for family in 4 6; do
    case $family/$address in
      4/any) bind= ;;
      6/any) bind=,ipv6only=1 ;;
      4/*.*) bind=,bind=$address ;;
      6/*:*) bind=",bind=[$address]" ;;
      *) continue ;;
    esac
    case $listener in
      udp:*) socket=UDP$family-RECVFROM ;;
      tcp:*) socket=TCP$family-LISTEN ;;
      sctp:*) socket=SCTP$family-LISTEN ;;
    esac
    ANSWER="$name $port" FORMAT='%-100s' socat -t 10 "$socket:$port,fork,reuseaddr$bind" \
      'SYSTEM:read _; IFS=; printf $FORMAT $ANSWER\\ $SOCAT_PEERADDR' &
  done
done
wait
