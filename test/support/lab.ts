import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { parseAllDocuments, stringify } from "yaml";
import { buildInternet } from "../../deploy/lab/internet.ts";
import { Lab } from "../../deploy/lab/lab.ts";
import { Site, writeWhole } from "../../deploy/lab/site.ts";
import { buildTwoSites, startSites } from "../../deploy/lab/topology.ts";
import { pairOnce } from "./pair-once.ts";

/** What the daemons of this test file run on. test/builtin/choose-engine.ts sets it. */
export const engine = process.env.SLICEGATE_ENGINE ?? "openvpn";
/** How many processes carry a gateway with two paths. */
export const processesOfGateway = engine === "builtin" ? 1 : 2;

export function newLab(t) {
  const lab = new Lab();
  t.teardown(() => lab.close());
  return lab;
}

/** One site with no slice. Its daemon is not started. */
export async function oneSite(t, shape = {}) {
  const lab = newLab(t);
  const internet = await buildInternet(lab);
  return { lab, internet, site: await Site.build(internet, "alpha", 0, shape) };
}

export function stoppedSites(t, pairFlags = [], shape = {}) {
  return buildTwoSites(newLab(t), pairFlags, shape, pairOnce);
}

/** Two sites with their tunnels up. */
export async function twoSites(t, pairFlags = [], shape = {}) {
  const sites = await stoppedSites(t, pairFlags, shape);
  await startSites(sites.alpha, sites.bravo);
  return sites;
}

export function readDocuments(file) {
  return parseAllDocuments(readFileSync(file, "utf8")).map((document) => document.toJS());
}

export function writeDocuments(file, documents) {
  writeWhole(file, documents.map((document) => stringify(document, { aliasDuplicateObjects: false })).join("---\n"));
}

/** Changes each resource of a kind in one of the files that `pair` wrote for a site. */
export function editResources(site, kind, edit, slice = "red") {
  const file = join(site.files.resources, kind === "Secret" ? `${slice}.secrets.yaml` : `${slice}.yaml`);
  const documents = readDocuments(file);
  documents.filter((document) => document.kind === kind).forEach(edit);
  writeDocuments(file, documents);
}

export function setQos(site, details) {
  editResources(site, "WorkerSliceConfig", ({ spec }) => Object.assign(spec.qosProfileDetails, details));
}

/**
 * Resolves once a whole pass has had the files as they are now. A count of passes would not do, as the kernel's events
 * start passes too. The second round ensures that the touched file itself has been taken in.
 * By then the kernel and the events have also caught up with whatever the status said before.
 */
export async function afterPass(site) {
  for (const round of [1, 2]) {
    const { read } = (await site.status()).kernel.fileChanges;
    writeFileSync(join(site.files.resources, "touched.yaml"), `# ${read} ${round}\n`);
    await site.until("a pass has had its files", ({ kernel }) => kernel.fileChanges.passed > read);
  }
}

export function codes({ problems }) {
  return problems.map(({ code }) => code);
}

export function hasProblem(code) {
  return (status) => codes(status).includes(code);
}

/** The ids of a process's children. */
export function childrenOf({ pid }) {
  return readFileSync(`/proc/${pid}/task/${pid}/children`, "utf8").split(" ").filter(Boolean).map(Number);
}

/** The ids of the processes that carry a daemon's paths, on either engine. */
export function tunnelsOf(daemon) {
  return childrenOf(daemon).filter((pid) => {
    try {
      return /^(openvpn|slicegate-chann)\n/.test(readFileSync(`/proc/${pid}/comm`, "utf8"));
    } catch {
      return false;
    }
  });
}

/** All of a host's network state that slicegate could touch, as text. */
export function kernelState(host) {
  const script = `
    ip -o link | cut -d' ' -f2-7; ip -o -4 address; ip rule; ip -6 rule; ip route show table all
    nft --stateless list ruleset; tc qdisc
    grep -r . /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv4/fwmark_reflect /proc/sys/net/ipv4/conf/*/rp_filter \\
      /proc/sys/net/ipv4/conf/*/src_valid_mark /proc/sys/net/ipv6/conf/*/forwarding /proc/sys/net/ipv6/conf/*/accept_ra`;
  return host.run("sh", "-ec", script);
}
