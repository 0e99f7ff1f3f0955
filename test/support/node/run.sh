#!/usr/bin/env bash
# A Kubernetes node that leaves this machine alone. Start it in a network namespace:  run.sh FOLDER IMAGES CGROUP...
# FOLDER has the configuration. Each CGROUP is a folder to make, which the caller removes afterwards.
set -euo pipefail

if [[ $$ != 1 ]]; then
  for group in "${@:3}"; do
    mkdir "$group"
    for file in cpuset.cpus cpuset.mems; do
      [[ ! -f $group/../$file || ! -f $group/$file ]] || cat "$group/../$file" >"$group/$file"
    done
    echo $$ >"$group/cgroup.procs"
  done
  exec unshare --mount --pid --uts --ipc --cgroup --fork --kill-child --mount-proc bash "$0" "$1" "$2"
fi

cd "$1"
hostname node
mount --make-rshared /
for folder in /run /var/lib /var/log; do mount -t tmpfs none "$folder"; done

# Mounted again, each hierarchy has our own group as its root.
hierarchies=$(awk '$3 ~ /^cgroup2?$/ { print $2, $3, $4 }' /proc/mounts)
umount --recursive /sys/fs/cgroup
mount -t tmpfs none /sys/fs/cgroup
while read -r folder type options; do
  mkdir -p "$folder"
  mount -t "$type" -o "$options" none "$folder"
done <<<"$hierarchies"
if [[ -f /sys/fs/cgroup/cgroup.subtree_control ]]; then
  # In version 2, a group that has processes hands no controller down.
  mkdir /sys/fs/cgroup/init
  echo 1 >/sys/fs/cgroup/init/cgroup.procs
  sed -E 's/(\w+)/+\1/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
fi

# The kubelet would set these for the whole machine, so it is shown copies that are already right.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  copy=$(mktemp -p /run)
  echo "${setting#*=}" >"$copy"
  mount --bind "$copy" "/proc/sys/${setting%=*}"
done

containerd --config containerd.toml >containerd.log 2>&1 &
until ctr version >/dev/null 2>&1; do sleep 0.1; done
for image in "$2"/{pause,slicegate}.tar; do ctr --namespace k8s.io images import "$image"; done
# With these zeros it sets nothing beyond its network namespace.
kube-proxy --kubeconfig kubeconfig --proxy-mode nftables --nodeport-addresses 0.0.0.0/0 --cluster-cidr 10.244.0.0/24 \
  --conntrack-max-per-core 0 --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0 \
  --oom-score-adj "$(</proc/self/oom_score_adj)" >kube-proxy.log 2>&1 &
# Its collector counts a container that is just being made as dead, and would take the one before it, with its exit code.
kubelet --kubeconfig kubeconfig --config kubelet.yaml --node-ip "$NODE_IP" \
  --maximum-dead-containers-per-container 2 >kubelet.log 2>&1 &
wait -n
tail -n 20 ./*.log
exit 1
