#!/usr/bin/env bash
# Puts the programs that the cluster tests need in .tools/bin, unless they are on PATH, and the image's Node beside them.
set -euo pipefail
cd "$(dirname "$0")/../.."
tools=$PWD/.tools
PATH=$PATH:$tools/bin

declare -A packages=([etcd]=etcd [kube-apiserver]=kubernetes-server [kubectl]=kubernetes-client [grpcurl]=grpcurl
  [kube-controller-manager]=kubernetes-server [kube-scheduler]=kubernetes-server [kube-proxy]=kubernetes-server
  [kubelet]=kubernetes-server [helm]=kubernetes-helm [coredns]=coredns)
image_node=$(sed -nE 's/^ARG BASE=node:([0-9]+)-.*/\1/p' Dockerfile)
missing=()
for program in "${!packages[@]}"; do command -v "$program" >/dev/null || missing+=("$program"); done
mkdir -p "$tools/bin"

# Installs packages into a new folder of .tools.
from_conda() {
  local conda
  conda=$(command -v micromamba || command -v mamba || command -v conda) || return 1
  echo "Installing from conda-forge into .tools/$1: ${*:2}"
  rm -rf "${tools:?}/$1"
  "$conda" create --yes --quiet --prefix "$tools/$1" --override-channels --channel conda-forge "${@:2}" >/dev/null
}

# Downloads a file, and checks it against its line in the makers' list of sums.
download() {
  local url=$1 sums=$2 file=$tools/${1##*/} sum
  echo "Downloading $url"
  curl -fsSL -o "$file" "$url"
  sum=$(curl -fsSL "$sums" | awk -v name="${url##*/}" 'NF == 1 || $2 == name { print $1 }')
  sha256sum --check --quiet <<<"$sum  $file"
}

from_makers() {
  local arch base name
  case $(uname -m) in
    x86_64) arch=amd64 ;;
    aarch64) arch=arm64 ;;
    *) echo "Put these on PATH, then run this again: ${missing[*]}" >&2 && exit 1 ;;
  esac
  case $1 in
    etcd)
      base=https://github.com/etcd-io/etcd/releases/download/v3.5.21 name=etcd-v3.5.21-linux-$arch
      download "$base/$name.tar.gz" "$base/SHA256SUMS"
      tar -xzf "$tools/$name.tar.gz" -C "$tools/bin" --strip-components=1 "$name/etcd"
      ;;
    grpcurl)
      base=https://github.com/fullstorydev/grpcurl/releases/download/v1.9.3 name=grpcurl_1.9.3_linux_${arch/amd64/x86_64}
      download "$base/$name.tar.gz" "$base/grpcurl_1.9.3_checksums.txt"
      tar -xzf "$tools/$name.tar.gz" -C "$tools/bin" grpcurl
      ;;
    coredns)
      base=https://github.com/coredns/coredns/releases/download/v1.12.2 name=coredns_1.12.2_linux_$arch.tgz
      download "$base/$name" "$base/$name.sha256"
      tar -xzf "$tools/$name" -C "$tools/bin" coredns
      ;;
    helm)
      base=https://get.helm.sh name=helm-v3.19.0-linux-$arch.tar.gz
      download "$base/$name" "$base/$name.sha256sum"
      tar -xzf "$tools/$name" -C "$tools/bin" --strip-components=1 "linux-$arch/helm"
      ;;
    node)
      base=https://nodejs.org/dist/v$image_node.0.0 name=node-v$image_node.0.0-linux-${arch/amd64/x64}
      download "$base/$name.tar.gz" "$base/SHASUMS256.txt"
      tar -xzf "$tools/$name.tar.gz" -C "$tools" --transform "s/^$name/node-$image_node/"
      ;;
    *)
      base=https://dl.k8s.io/release/v1.34.1/bin/linux/$arch
      download "$base/$1" "$base/$1.sha256"
      install "$tools/$1" "$tools/bin/"
      ;;
  esac
}

if ((${#missing[@]} > 0)); then
  # shellcheck disable=SC2046 # One word for each package.
  if from_conda conda $(printf '%s\n' "${packages[@]}" | sort -u); then
    for program in "${missing[@]}"; do ln -sf "../conda/bin/$program" "$tools/bin/$program"; done
  else
    for program in "${missing[@]}"; do from_makers "$program"; done
  fi
fi
[[ -x $tools/node-$image_node/bin/node ]] || from_conda "node-$image_node" "nodejs=$image_node" || from_makers node
