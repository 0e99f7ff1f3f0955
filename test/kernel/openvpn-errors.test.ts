import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { untilPings } from "../../deploy/lab/traffic.ts";
import { stoppedSites } from "../support/lab.ts";
import test from "../support/serial.ts";

test("status tells why an OpenVPN server cannot start, and it works once it can", async (t) => {
  const { lab, alpha, bravo } = await stoppedSites(t);
  // The real openvpn, with one more line in its configuration.
  const [bin, extra] = ["bin", "extra"].map((name) => join(lab.folder, name));
  mkdirSync(bin);
  const script = `#!/bin/bash\n[ "$1" = --config ] && exec < <(cat - ${extra} 2>/dev/null)\nexec /usr/sbin/openvpn "$@"`;
  writeFileSync(join(bin, "openvpn"), script, { mode: 0o755 });
  const tells = (reason) => alpha.until(`it tells ${reason}`, ({ gateways }) => reason.test(JSON.stringify(gateways)));

  writeFileSync(extra, "tmp-dir /nonexistent\n");
  alpha.launch(["--engine", "openvpn"], ["env", `PATH=${bin}:/usr/sbin:/usr/bin:/sbin:/bin`]);
  await bravo.start();
  await tells(/Options error: .*--tmp-dir/);
  writeFileSync(extra, "local 198.18.0.1\n");
  await tells(/Socket bind failed/);
  rmSync(extra);
  await alpha.untilGatewaysUp();
  t.true(await untilPings(bravo.app.host, alpha.app.address));
});
