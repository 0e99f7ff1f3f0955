// What strongSwan's user-space ESP cannot do. It has one device, and tells tunnels apart by their selectors alone.
import { problem, type Outcome, type Problem, type Severity } from "../../native/errors/problem.ts";
import { anyOverlap, hostOf, isWithin, type Prefix } from "../../native/net/address.ts";
import { prefixesOf, type Network } from "../../native/net/network.ts";
import type { IpsecChild, IpsecTunnel, Selector } from "./model.ts";

const remedy = "Load the kernel modules esp4 and xfrm_interface on the host, and restart the daemon.";

export function subnetsOf(selectors: readonly Selector[]): Prefix[] {
  return selectors.map(({ subnet }) => subnet);
}

function overlap(one: IpsecChild, other: IpsecChild): boolean {
  return (["local", "remote"] as const).every((end) => anyOverlap(subnetsOf(one[end]), subnetsOf(other[end])));
}

/** Returns the tunnels without the connections that cannot run. Their subnets stay closed. */
export function narrowForUserSpace(all: readonly IpsecTunnel[], network: Network): Required<Outcome<IpsecTunnel[]>> {
  const problems: Problem[] = [];
  const kept: IpsecTunnel[] = [];
  const ownAddresses = [...network.devices.values()].flatMap((device) => prefixesOf(device).map(hostOf));
  for (const tunnel of all) {
    const report = (child: IpsecChild, severity: Severity, what: string): void => {
      const message = `The kernel has no ESP, so strongSwan encrypts in user space. There, the connection ${child.name} ${what}. ${remedy}`;
      problems.push(problem("ipsec-limited", tunnel.subject, message, severity));
    };
    const faultOf = (child: IpsecChild): string | undefined => {
      if (child.mode === "transport") return "cannot use transport mode";
      const rival = kept.find(
        (other) => (other.isRouteBased || tunnel.isRouteBased) && other.children.some((one) => overlap(one, child)),
      );
      return rival && `cannot be told from ${rival.subject.object}, whose subnets overlap its own`;
    };
    const children = tunnel.children.flatMap((child): IpsecChild | [] => {
      const fault = faultOf(child);
      if (fault) {
        report(child, "error", fault);
        return [];
      }
      const foreign = subnetsOf(child.local).find((subnet) => !ownAddresses.some((one) => isWithin([subnet], one)));
      if (foreign) {
        const message = `This host has no address in ${foreign}, a local_subnet of the connection ${child.name}. If that is meant, it needs ESP in the kernel, or strongSwan 5.9.12 or later.`;
        problems.push(problem("ipsec-limited", tunnel.subject, message, "warning"));
      }
      if (child.startAction !== "trap") return child;
      report(child, "warning", "cannot wait for traffic, as mode: route asks, and starts at once");
      return { ...child, startAction: "start" };
    });
    if (children.length > 0) kept.push({ ...tunnel, children });
  }
  return { value: kept, problems };
}
