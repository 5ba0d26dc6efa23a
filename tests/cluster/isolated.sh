#!/usr/bin/env bash
# Runs a command where it can start a kubelet: with a network, mounts and process ids of its own.
# Every pod ends with the command, and the machine's settings stay as they were.
# Usage, as root: isolated.sh COMMAND...
set -euo pipefail

if [ $$ != 1 ]; then
  # The pods' cgroups outlast them. Only empty cgroups can be removed.
  trap 'find /sys/fs/cgroup/{,*/}k8s.io -depth -type d -delete 2>/dev/null || true' EXIT
  unshare --net --mount --pid --fork --kill-child --mount-proc "$0" "$@"
  exit
fi

for folder in /run /var/lib /var/log; do
  mount -t tmpfs tmpfs "$folder"
done
# The kubelet sets these, and no namespace has its own. It gets copies.
for setting in vm/{overcommit_memory,panic_on_oom} kernel/{panic,panic_on_oops,keys/root_max{keys,bytes}}; do
  cat "/proc/sys/$setting" >"/run/${setting##*/}"
  mount --bind "/run/${setting##*/}" "/proc/sys/$setting"
done

export ONSTAGE_TEST_NODE=10.200.0.1
ip link set lo up
ip address add "$ONSTAGE_TEST_NODE/32" dev lo
"$@" &
wait $! # As process 1, the shell also reaps what containerd leaves.
