#!/usr/bin/env bash
# Puts the programs that the cluster tests need in .tools/bin, unless they are on PATH.
set -euo pipefail
cd "$(dirname "$0")/../.."
tools=$PWD/.tools
PATH=$PATH:$tools/bin

declare -A packages=([etcd]=etcd [kube-apiserver]=kubernetes-server [kubectl]=kubernetes-client [grpcurl]=grpcurl)
missing=()
for program in "${!packages[@]}"; do command -v "$program" >/dev/null || missing+=("$program"); done
((${#missing[@]} > 0)) || exit 0
mkdir -p "$tools/bin"

from_conda() {
  local conda wanted=() program
  conda=$(command -v micromamba || command -v mamba || command -v conda) || return 1
  for program in "${missing[@]}"; do wanted+=("${packages[$program]}"); done
  echo "Installing from conda-forge into .tools: ${wanted[*]}"
  rm -rf "$tools/conda"
  "$conda" create --yes --quiet --prefix "$tools/conda" --override-channels --channel conda-forge "${wanted[@]}" >/dev/null || return 1
  for program in "${missing[@]}"; do ln -sf "../conda/bin/$program" "$tools/bin/$program"; done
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
    *)
      base=https://dl.k8s.io/release/v1.34.1/bin/linux/$arch
      download "$base/$1" "$base/$1.sha256"
      install "$tools/$1" "$tools/bin/"
      ;;
  esac
}

from_conda || for program in "${missing[@]}"; do from_makers "$program"; done
