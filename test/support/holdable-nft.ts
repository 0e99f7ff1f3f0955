import { existsSync, mkdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { until } from "../../deploy/lab/until.ts";

/**
 * The real nft, which can be held before it reads a transaction, or once that has taken effect. A pass has then written
 * its routes and rules, and removed nothing. With `onlyOne`, other transactions pass while one is held.
 */
export function holdableNft({ folder }, { afterCommit = false, onlyOne = false } = {}) {
  const [bin, gate, held] = ["bin", "gate", "held"].map((name) => join(folder, name));
  mkdirSync(bin);
  const steps = [`touch ${held}; while [ -e ${gate} ]; do sleep 0.02; done`, '/usr/sbin/nft "$@" >/dev/null 2>&1'];
  const script = `#!/bin/sh
    if [ "$1" = --file ] && [ -e ${gate} ]${onlyOne ? ` && [ ! -e ${held} ]` : ""}; then
      ${(afterCommit ? steps.toReversed() : steps).join("; ")}; rm ${held}
    else exec /usr/sbin/nft "$@"; fi`;
  writeFileSync(join(bin, "nft"), script, { mode: 0o755 });
  return {
    wrapper: ["env", `PATH=${bin}:/usr/sbin:/usr/bin:/sbin:/bin`],
    async holdAfter(edit) {
      rmSync(held, { force: true });
      writeFileSync(gate, "");
      await edit();
      await until("a pass to be in the middle of its work", () => existsSync(held));
    },
    release: () => rmSync(gate),
    ended: () => until("nft to end", () => !existsSync(held)),
  };
}
