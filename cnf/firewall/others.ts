// What a plain host forwards for the devices that have no role here: as much as it did before the first start.
import type { Fragment } from "../../native/converge/state.ts";
import { families, networkOf, type Family } from "../../native/net/address.ts";
import { isTunnelDeviceName, loopback, type DeviceName } from "../../native/net/device-name.ts";
import { prefixesOf, type Network } from "../../native/net/network.ts";
import { isFamily, nft, type Nft } from "../../native/nftables/syntax.ts";
import { renderMatch } from "../match/render.ts";
import { termOf } from "../match/terms.ts";
import type { Roles } from "../roles.ts";
import type { FilterRule } from "./model.ts";

/**
 * `all`: the host forwarded already, so the WANs reach those devices too. `none`: we turned forwarding on, which must
 * open nothing for them. `outbound`: they are left alone, but no WAN reaches them. That is for a pod, and for a host
 * whose past is not known.
 */
export const othersModes = ["all", "outbound", "none"] as const;
export type OthersMode = (typeof othersModes)[number];
export type OthersModes = Record<Family, OthersMode>;

/** The mode that the kernel's settings stand for. The loopback device's follows the one for the whole host. */
export function observedMode(family: Family, { devices }: Network): OthersMode {
  if (devices.get(loopback)?.forwards.includes(family)) return "all";
  // IPv4 can also be forwarded for single devices.
  return family === 4 && [...devices.values()].some(({ forwards }) => forwards.includes(4)) ? "outbound" : "none";
}

function familiesIn(mode: OthersMode, modes: OthersModes): Family[] {
  return families.filter((family) => modes[family] === mode);
}

function withRole({ wans, lans, attachments, retired }: Roles, tunnels: readonly DeviceName[]): DeviceName[] {
  return [...wans, ...lans, ...attachments, ...retired, ...tunnels];
}

/** `spared` are the tunnels, and the devices that were LANs. */
export function openedOthers(modes: OthersModes, roles: Roles, spared: readonly DeviceName[]): FilterRule[] {
  return familiesIn("all", modes).map((family) => ({
    match: { family, from: roles.wans, notTo: withRole(roles, spared) },
    verdict: "accept",
    reason: "the host forwards for devices that have no role here",
  }));
}

/** For new connections that no program has translated. `asked` are the users' own rules, whose acceptances stand. */
export function closedOthers(
  modes: OthersModes,
  roles: Roles,
  tunnels: readonly DeviceName[],
  asked: readonly FilterRule[],
  network: Network,
): FilterRule[] {
  if (familiesIn("none", modes).length === 0) return [];
  const ours = withRole(roles, tunnels);
  const known = [loopback, ...ours, ...roles.implicitUplinks];
  const networks = [...network.devices.values()]
    .filter(({ name }) => !known.includes(name) && !isTunnelDeviceName(name))
    .flatMap((other) => prefixesOf(other).map(networkOf));
  const isOurs = (names: readonly DeviceName[] | undefined): boolean =>
    names?.every((name) => ours.includes(name)) ?? false;
  const reason = "the host did not forward for devices that have no role here, and forwardOthers is not set";
  const toOthers = { from: roles.lans, notTo: known, destinations: [networks.map((prefix) => termOf(prefix))] };
  return [
    ...asked.filter(({ verdict, match }) => verdict === "accept" && !(isOurs(match.from) && isOurs(match.to))),
    ...familiesIn("none", modes).flatMap((family) =>
      [{ notFrom: ours }, ...(networks.length > 0 ? [toOthers] : [])].map((match): FilterRule => ({
        match: { ...match, family },
        verdict: "drop",
        reason,
      })),
    ),
  ];
}

export const othersChainName = nft`others`;

/** An empty chain, by which a daemon that has lost its state directory learns the mode. */
export function modeChainName(family: Family, mode: "all" | "none"): Nft {
  return nft`others_ipv${family}_${mode === "all" ? nft`all` : nft`none`}`;
}

/** This comes after NAT, so that a program that is installed later and masquerades its own networks, as Docker does, works. */
export function planOthers(modes: OthersModes, closed: readonly FilterRule[]): Fragment {
  const notes = (["all", "none"] as const).flatMap((mode) =>
    familiesIn(mode, modes).map((family) => ({ name: modeChainName(family, mode), rules: [] })),
  );
  if (closed.length === 0) return { chains: notes };
  const rules = closed.flatMap(({ match, verdict }) =>
    renderMatch(match, verdict === "accept" ? nft`return` : nft`counter drop`),
  );
  const entries = familiesIn("none", modes).map(
    (family) =>
      nft`ct state new,invalid ${isFamily(family)} meta iif != 0 fib saddr type != local jump ${othersChainName}`,
  );
  return {
    chains: [...notes, { name: othersChainName, rules: [nft`ct status snat,dnat return`, ...rules] }],
    stages: { othersLeave: entries },
  };
}
