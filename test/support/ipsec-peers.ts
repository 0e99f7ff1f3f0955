// A site whose IPsec tunnels lead to stock strongSwan, with both ends' configuration as a user would write it.
import { randomBytes } from "node:crypto";
import { mkdirSync, readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import "reflect-metadata";
import * as x509 from "@peculiar/x509";
import { issue } from "./certificates.ts";
import { childrenOf, oneSite, writeDocuments } from "./lab.ts";
import { buildPeer, StockStrongswan } from "./stock-strongswan.ts";

export const siteId = "alpha.example";
export const siteLan = "192.168.10.0/24";
export const stockProposals = { ike: "aes128gcm16-prfsha256-ecp256", esp: "aes128gcm16-ecp256" };

function resource(kind, name, spec) {
  const metadata = { name, namespace: "default", labels: { sdewanPurpose: "edge" } };
  return { apiVersion: "batch.sdewan.akraino.org/v1alpha1", kind, metadata, spec };
}

/** Replaces the site's IPsec resources. */
export function setTunnels(site, ...tunnels) {
  const algorithms = { encryption_algorithm: "aes128gcm16", hash_algorithm: "sha256", dh_group: "ecp256" };
  const proposals = tunnels.length > 0 ? [resource("IpsecProposal", "modern", algorithms)] : [];
  writeDocuments(join(site.files.resources, "ipsec.yaml"), [...proposals, ...tunnels]);
}

/** A peer with strongSwan running and nothing loaded, an identity, and a shared key of its own. */
export async function startPeer(internet, name, index) {
  const peer = await buildPeer(internet, name, index);
  const swan = await StockStrongswan.start(peer.host);
  return { ...peer, name, id: `${name}.example`, key: randomBytes(18).toString("hex"), swan };
}

/** The daemon is not started. `dialling` is for `loadPeer`, as the `connection` of a peer that dials. */
export async function siteWithPeers(t, ...names) {
  const world = await oneSite(t);
  const peers = await Promise.all(names.map((name, index) => startPeer(world.internet, name, index)));
  return { ...world, peers, dialling: { remote_addrs: world.site.wan("net1").address } };
}

/** A daemon under `wrapper` finds no strongSwan until `install` is called. */
export async function withoutCharon(site) {
  const programs = join(site.folder, "programs");
  mkdirSync(programs);
  const link = async (name) => symlinkSync((await site.pod.run("which", name)).trim(), join(programs, name));
  for (const name of ["nft", "openvpn", "setpriv"]) await link(name);
  return { wrapper: ["env", `PATH=${programs}`], install: () => link("charon-systemd") };
}

/** One of a resource's `connections`, between the two LANs. */
export function lanConnection(peer, more = {}) {
  const subnets = { local_subnet: siteLan, remote_subnet: peer.subnet };
  return { name: "lan", conn_type: "tunnel", mode: "start", ...subnets, crypto_proposal: ["modern"], ...more };
}

/** The site's resource for a peer. By default it dials, with the peer's shared key. */
export function tunnelTo(peer, more = {}, kind = "IpsecSite") {
  return resource(kind, peer.name, {
    remote: peer.address,
    authentication_method: "psk",
    pre_shared_key: peer.key,
    local_identifier: siteId,
    remote_identifier: peer.id,
    crypto_proposal: ["modern"],
    force_crypto_proposal: "1",
    connections: [lanConnection(peer)],
    ...more,
  });
}

/** What makes `tunnelTo` wait for calls from anywhere. */
export function answering(peer, connection = {}) {
  return { remote: "%any", connections: [lanConnection(peer, { mode: "add", ...connection })] };
}

/** Loads the peer's end of the tunnel. `connection` and `child` replace settings of swanctl.conf. */
export function loadPeer(peer, { connection = {}, child = {}, key = peer.key, pools, files } = {}) {
  const lan = { local_ts: peer.subnet, remote_ts: siteLan, esp_proposals: stockProposals.esp, ...child };
  const site = {
    version: 2,
    proposals: stockProposals.ike,
    local: { auth: "psk", id: peer.id },
    remote: { auth: "psk", id: siteId },
    children: { lan },
    ...connection,
  };
  return peer.swan.load({ connections: { site }, secrets: { "ike-site": { secret: `"${key}"` } }, pools }, files);
}

export function certificateFor(id, issuer) {
  const extensions = [new x509.SubjectAlternativeNameExtension([{ type: "dns", value: id }])];
  return issue({ name: id, issuer, extensions });
}

/** What makes `tunnelTo` use certificates. */
export function withCertificate(own, authority) {
  return {
    authentication_method: "pubkey",
    pre_shared_key: undefined,
    local_public_cert: btoa(own.cert),
    local_private_cert: btoa(own.key),
    shared_ca: btoa(authority.cert),
  };
}

/** The same for `loadPeer`, which is to dial `address`. */
export function diallingWithCertificate(own, authority, address) {
  return {
    connection: {
      remote_addrs: address,
      local: { auth: "pubkey", id: own.name, certs: "own.pem" },
      remote: { auth: "pubkey", id: siteId },
    },
    files: { "x509/own.pem": own.cert, "private/own.pem": own.key, "x509ca/ca.pem": authority.cert },
  };
}

export function tunnelIn(status, { name }) {
  return status.ipsec?.tunnels.find((tunnel) => tunnel.name === name);
}

/** Waits until the tunnel has these fields, and `wan` if that is given. Returns its status. */
export async function untilTunnel(site, peer, { wan, ...wanted }, deadlineMs?) {
  const holds = (tunnel) =>
    Object.entries(wanted).every(([key, value]) => tunnel?.[key] === value) && (!wan || tunnel?.peers[0]?.wan === wan);
  const what = `${peer.name} has ${JSON.stringify({ ...wanted, wan })}`;
  return tunnelIn(await site.until(what, (status) => holds(tunnelIn(status, peer)), deadlineMs), peer);
}

export function untilFailure(site, pattern) {
  return site.until(String(pattern), ({ problems }) =>
    problems.some(({ code, message }) => code === "ipsec-failed" && pattern.test(message)),
  );
}

/** Whether the process runs. One that has ended, and that nobody has waited for, does not. */
export function isCharon(pid) {
  try {
    return /^\d+ \(charon-systemd\) [^Z]/.test(readFileSync(`/proc/${pid}/stat`, "utf8"));
  } catch {
    return false;
  }
}

export function charonOf({ daemon }) {
  return childrenOf(daemon).find(isCharon);
}
