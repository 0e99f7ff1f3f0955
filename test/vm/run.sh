#!/usr/bin/env bash
# `npm run test:vm`: runs test files on Debian's own kernels, one emulated machine after another.
# The guest has no network device. Its root is this machine's, read-only, under an overlay in memory.
set -euo pipefail
cd "$(dirname "$0")/../.."

usage() {
  echo "${1:+$1 }Usage: npm run test:vm -- [--kernel 6.1|6.12]... [--match TITLE]... [FILE]..." >&2
  exit 2
}
kernels=() selection=() files=()
while (($# > 0)); do
  case $1 in
    --kernel)
      [[ ${2-} == 6.1 || ${2-} == 6.12 ]] || usage "There is no kernel \"${2-}\"."
      kernels+=("$2") && shift
      ;;
    --match)
      [[ -n ${2-} ]] || usage "--match needs a title, in which * stands for anything."
      selection+=(--match "$2") && shift
      ;;
    --help) usage ;;
    *)
      [[ -f $1 ]] || usage "There is no test file \"$1\"."
      files+=("$1")
      ;;
  esac
  shift
done
((${#kernels[@]} > 0)) || kernels=(6.1 6.12)
((${#files[@]} > 0)) || files=(test/vm/*.test.ts)

if [[ $(uname -m) != x86_64 ]]; then
  echo "The guest runs this machine's programs on an x86-64 kernel, and this machine is $(uname -m)." >&2
  exit 1
fi
# Debian keeps the module tools off an ordinary PATH.
PATH=$PATH:/usr/sbin:/sbin
bash test/vm/fetch.sh
cache=$(realpath .tools/vm)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Writes $scratch/initramfs: the modules that reach the root, the guest's first process, and its command.
pack_initramfs() {
  local version=$1 folder=$scratch/initramfs.d module
  rm -rf "$folder" && mkdir -p "$folder"/{bin,modules}
  cp "$cache/bin/busybox" "$folder/bin/"
  install test/vm/init.sh "$folder/init"
  for module in $(modprobe --dirname "$cache" --set-version "$version" --show-depends --all virtio_pci 9pnet_virtio 9p overlay |
    awk '$1 == "insmod" && !seen[$2]++ { print $2 }'); do
    xz --decompress --stdout --force "$module" >"$folder/modules/${module##*/}"
    echo "${module##*/}" >>"$folder/modules/order"
  done
  echo "$cache" >"$folder/cache"
  {
    printf 'cd %q\n' "$PWD"
    printf 'export %q\n' "PATH=$PATH" "HOME=$HOME" "SLICEGATE_TEST_VM=$cache" "NO_COLOR=1"
    printf '%q ' node_modules/.bin/ava --concurrency 1 --timeout 20m "${selection[@]}" "${files[@]}"
  } >"$folder/command"
  (cd "$folder" && find . | "$cache/bin/busybox" cpio -o -H newc 2>/dev/null) >"$scratch/initramfs"
}

status=0
for kernel in "${kernels[@]}"; do
  image=$(echo "$cache/boot/vmlinuz-$kernel".*)
  version=${image##*/vmlinuz-}
  echo "Linux $version"
  pack_initramfs "$version"
  # With -icount the guest's clock follows its instructions while it works, so no deadline depends on how slow the
  # emulation or how busy this machine is. The serial ports carry the tests' output, the kernel's and the exit status.
  qemu-system-x86_64 -nodefaults -no-user-config -display none -no-reboot -nic none \
    -accel tcg -icount shift=0 -cpu qemu64 -smp 1 -m 3G \
    -kernel "$image" -initrd "$scratch/initramfs" -append "console=ttyS1 quiet panic=-1 mitigations=off" \
    -virtfs local,path=/,mount_tag=root,security_model=none,multidevs=remap,readonly=on \
    -serial stdio -serial "file:$scratch/console" -serial "file:$scratch/status" </dev/null
  case $(tr -dc 0-9 <"$scratch/status") in
    0) ;;
    "") status=1 && echo "The guest stopped before the tests ended. Its console:" && cat "$scratch/console" ;;
    *) status=1 ;;
  esac
done
exit $status
