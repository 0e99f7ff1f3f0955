import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beacon } from "../../deploy/lab/internet.ts";
import { pings } from "../../deploy/lab/traffic.ts";
import { afterPass, hasProblem, oneSite } from "../support/lab.ts";
import { addSettings } from "../support/paths.ts";
import { request } from "../support/requests.ts";
import test from "../support/serial.ts";

/** The real nft, which can be made to refuse each transaction. */
function refusingNft({ folder }) {
  const [bin, gate] = ["bin", "gate"].map((name) => join(folder, name));
  mkdirSync(bin);
  const script = `#!/bin/sh\n[ "$1" = --file ] && [ -e ${gate} ] && exit 1\nexec /usr/sbin/nft "$@"`;
  writeFileSync(join(bin, "nft"), script, { mode: 0o755 });
  return {
    wrapper: ["env", `PATH=${bin}:/usr/sbin:/usr/bin:/sbin:/bin`],
    refuse: () => writeFileSync(gate, ""),
    accept: () => rmSync(gate),
  };
}

test("a site is ready for as long as its guards stand, whatever becomes of an edit", async (t) => {
  const { lab, site } = await oneSite(t);
  const nft = refusingNft(lab);
  const readyz = async () => (await request(site.pod, "http://127.0.0.1:8701/readyz")).status;
  nft.refuse();
  site.launch([], nft.wrapper);
  await site.until("its first guards are refused", hasProblem("kernel-refused"));
  t.is(await readyz(), 503);
  nft.accept();
  await site.until("it is ready", ({ ready, problems }) => ready && problems.length === 0);
  await afterPass(site);

  nft.refuse();
  addSettings(site, { allowInput: [{ port: 2222 }] });
  await site.until("the edit is refused", hasProblem("kernel-refused"));
  t.is(await readyz(), 200);
  t.true(await pings(site.lan.host, beacon.ipv4));

  await site.pod.run("nft", "flush", "table", "inet", "slicegate");
  await site.until("its guards are gone", ({ ready }) => !ready);
  nft.accept();
  await site.until("they are back", ({ ready }) => ready);
});
