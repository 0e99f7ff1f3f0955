import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

const source = fileURLToPath(new URL("wall-clock.cc", import.meta.url));

/** A wall clock for one site's daemon and its OpenVPNs. The kernel has no namespace for that clock. */
export async function ownWallClock(site) {
  const folder = join(site.folder, "clock");
  const [offset, library] = ["offset", "wall-clock.so"].map((name) => join(folder, name));
  mkdirSync(folder);
  writeFileSync(offset, Buffer.alloc(8));
  await site.pod.run("g++", "-shared", "-fPIC", `-DOFFSET_FILE="${offset}"`, "-o", library, source, "-ldl");
  // The daemon hands its programs no variable but PATH.
  const openvpn = (await site.pod.run("sh", "-c", "command -v openvpn")).trim();
  writeFileSync(join(folder, "openvpn"), `#!/bin/sh\nLD_PRELOAD=${library} exec ${openvpn} "$@"\n`, { mode: 0o755 });
  return {
    /** For `site.start`. */
    wrapper: ["env", `LD_PRELOAD=${library}`, `PATH=${folder}:/usr/sbin:/sbin:${process.env.PATH}`],
    /** Steps it to this far ahead of the true time. */
    set(aheadSeconds) {
      writeFileSync(offset, new BigInt64Array([BigInt(aheadSeconds)]), { flag: "r+" });
    },
  };
}
