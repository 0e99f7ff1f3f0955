import { lookup } from "node:dns/promises";
import type { Prober } from "../../cnf/tracking/probes.ts";
import { familyOf, hostOf, parseAddress, type Address, type Family } from "../../native/net/address.ts";
import { markValues, type Claim } from "../../native/net/claim.ts";
import type { DeviceName } from "../../native/net/device-name.ts";
import { presentPrefixesOf } from "../../native/net/network.ts";
import { lookUpRoute } from "../../native/netlink/route-lookup.ts";
import type { Binding } from "../../native/sockets/binding.ts";
import type { Cancel } from "../../native/sockets/dial.ts";
import { classIds } from "../../tc/tree.ts";
import type { Kernel } from "./context.ts";

const tries = 4;
const tryMs = 500;

/**
 * The socket options that send to `destination` by `device`. Undefined if no route leads there by that device, as on a
 * WAN before the daemon's first start.
 */
export function bindingTo(
  destination: Address,
  device: DeviceName,
  { socket, network }: Kernel,
  claim: Claim,
): Binding | undefined {
  const family = familyOf(destination);
  const live = network.devices.get(device);
  const [prefix] = presentPrefixesOf(live, family);
  // Find the WAN's mark by trying each on the kernel, as the daemon's state directory may not be known.
  const mark = [0, ...markValues(claim.wanMarkMask)].find((one) => {
    const route = lookUpRoute(socket, network, { destination, mark: one });
    return route.type === "unicast" && route.device === device;
  });
  if (!live || !prefix || mark === undefined) return undefined;
  const source = { address: hostOf(prefix), mac: live.mac };
  return { family, device, deviceIndex: live.index, mark, priority: classIds.fast, source };
}

export async function addressOf(host: string, family: Family): Promise<Address | undefined> {
  return parseAddress(host) ?? parseAddress((await lookup(host, { family }).catch(() => undefined))?.address ?? "");
}

/**
 * Calls `send` up to `tries` times, and resolves with the first answer, or with undefined. A late answer to an earlier
 * try counts, as the link may just be slow.
 */
export function firstAnswer<Answer>(send: (onAnswer: (answer: Answer) => void) => Cancel): Promise<Answer | undefined> {
  return new Promise((resolve) => {
    const cancels: Cancel[] = [];
    const end = (answer?: Answer): void => {
      clearInterval(timer);
      for (const cancel of cancels) cancel();
      resolve(answer);
    };
    const timer = setInterval(() => {
      if (cancels.length < tries) cancels.push(send(end));
      else end();
    }, tryMs);
    cancels.push(send(end));
  });
}

/** Whether the address answers a probe. Closes the prober. */
export async function answers(prober: Prober, address: Address, name: string = address): Promise<boolean> {
  const answer = await firstAnswer<true>((onAnswer) => prober.send(address, name, () => onAnswer(true)));
  prober.close?.();
  return answer ?? false;
}
