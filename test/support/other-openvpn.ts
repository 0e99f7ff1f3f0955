import { existsSync, mkdirSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import type { Lab } from "../../deploy/lab/lab.ts";

/** The Debian release that has each version, and where that keeps its dynamic loader. */
const releases = {
  "2.5": { suite: "bullseye", loader: "lib/*/ld-2.31.so" },
  "2.7": { suite: "forky", loader: "usr/lib/*-linux-*/ld-linux-*" },
} as const;

/**
 * A command named `openvpn` that runs that version. Its packages are unpacked into .tools once, over this machine's
 * network.
 */
export async function otherOpenVpn(lab: Lab, version: keyof typeof releases): Promise<string> {
  const { suite, loader } = releases[version];
  const root = resolve(`.tools/openvpn-${version}`);
  if (!existsSync(root)) {
    const draft = `${root}.draft`;
    rmSync(draft, { recursive: true, force: true });
    // mmdebstrap ignores this machine's apt settings. Where its mirror is a snapshot, they say how old an index may be.
    const settings = await lab.start(["apt-config", "dump", "Acquire::Check-Valid-Until"]).succeeds();
    const options = settings.split("\n").flatMap((line) => (line ? `--aptopt=${line}` : []));
    await lab
      .start(["mmdebstrap", "--quiet", "--variant=extract", "--include=openvpn", ...options, suite, draft])
      .succeeds();
    renameSync(draft, root);
  }
  const folder = join(lab.folder, `openvpn-${version}`);
  const script = `#!/bin/sh
    root="${root}"
    exec "$root"/${loader} --library-path "$(printf %s: "$root"/lib/*-linux-* "$root"/usr/lib/*-linux-*)" "$root/usr/sbin/openvpn" "$@"`;
  mkdirSync(folder);
  writeFileSync(join(folder, "openvpn"), script, { mode: 0o755 });
  return join(folder, "openvpn");
}
