import { existsSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";

/** A command that runs Debian 11's OpenVPN 2.5. Its packages are unpacked into .tools once, over this machine's network. */
export async function oldOpenVpn(lab) {
  const root = resolve(".tools/openvpn-2.5");
  if (!existsSync(root)) {
    const draft = `${root}.draft`;
    rmSync(draft, { recursive: true, force: true });
    await lab.start(["mmdebstrap", "--quiet", "--variant=extract", "--include=openvpn", "bullseye", draft]).succeeds();
    renameSync(draft, root);
  }
  const program = join(lab.folder, "openvpn-2.5");
  const script = `#!/bin/sh
    root="${root}"
    exec "$root"/lib/*/ld-2.31.so --library-path "$(printf %s: "$root"/lib/*-linux-* "$root"/usr/lib/*-linux-*)" "$root/usr/sbin/openvpn" "$@"`;
  writeFileSync(program, script, { mode: 0o755 });
  return program;
}
