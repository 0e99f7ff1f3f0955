// The queue over all WANs, and `balance`, where the kernel fails them or only the peer needs them.
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { pings } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { setMultipath } from "../support/classes.ts";
import { udpFlow } from "../support/flows.ts";
import { hasProblem, setQos, stoppedSites } from "../support/lab.ts";
import { startMultipath } from "../support/multipath.ts";
import test from "../support/serial.ts";

const hasSharedCeiling = async ({ pod }) => (await pod.run("nft", "list", "tables")).includes("egress_ceilings");

test("copies that only the peer asks for get the shared ceiling, and its broken IFB does not stop the tunnels", async (t) => {
  const sites = await stoppedSites(t);
  const { alpha, bravo } = sites;
  setQos(bravo, { bandwidthCeilingKbps: 20_000 });
  await startMultipath(sites, []);
  const passes = () => pings(alpha.app.host, bravo.app.address);
  t.true(await passes());
  t.false(await hasSharedCeiling(bravo));
  await setMultipath([alpha], { multipath: "duplicate" });
  await until("bravo shares its ceiling", async () => (await passes()) && hasSharedCeiling(bravo));

  const probes = `import { hasAction, hasClassifier } from "./tc/probe.ts";
    import { NetlinkSocket, protocols } from "./native/netlink/socket.ts";
    const socket = new NetlinkSocket(protocols.route);
    const actions = ["mirred", "absent"].map((kind) => hasAction(socket, kind));
    console.log([...actions, ...["u32", "absent"].map((kind) => hasClassifier(socket, kind))].join());`;
  const answers = await bravo.pod.run(process.execPath, "--import=tsx", "--input-type=module", "--eval", probes);
  t.is(answers.trim(), "true,false,true,false", "what doctor asks the kernel");

  // Only a path that carries more than probes uses the IFB.
  const load = await udpFlow(bravo.app.host, alpha.app, { intervalMs: 5, bytes: 1000 });
  await load.flows();

  // Another kind of device takes the name, so that the IFB cannot be made again.
  bravo.daemon.signal("SIGSTOP");
  await bravo.pod.ip("link delete slgup0");
  await bravo.pod.ip("link add slgup0 type veth peer name other0");
  t.false(await passes());
  bravo.daemon.signal("SIGCONT");
  await bravo.until("the IFB is refused", hasProblem("kernel-refused"));
  await until("traffic passes", passes);
  t.false(await hasSharedCeiling(bravo));

  await bravo.pod.ip("link delete slgup0");
  await until("the ceiling is shared again", () => hasSharedCeiling(bravo));
  await until("traffic passes", passes);
});

test("on a kernel without flow hashes, balance fails over and says why", async (t) => {
  const { alpha, bravo } = await stoppedSites(t);
  const bin = join(bravo.folder, "bin");
  mkdirSync(bin);
  const script = `#!/bin/sh
    text="$*"
    if [ "$1" = --file ]; then text=$(cat "$2"); fi
    case "$text" in *symhash*) echo "Error: Could not process rule: No such file or directory" >&2; exit 1;; esac
    if [ "$1" != --file ]; then exec /usr/sbin/nft "$@"; fi
    printf '%s\\n' "$text" | /usr/sbin/nft --file -`;
  writeFileSync(join(bin, "nft"), script, { mode: 0o755 });
  await setMultipath([alpha, bravo], { multipath: "balance" });
  await alpha.start();
  await bravo.start([], ["env", `PATH=${bin}:/usr/sbin:/usr/bin:/sbin:/bin`]);
  const { problems } = await bravo.until("balance is given up", hasProblem("multipath-unavailable"));
  t.regex(problems.find(({ code }) => code === "multipath-unavailable").message, /nft_hash/);
  await until("traffic passes", () => pings(bravo.app.host, alpha.app.address));
});
