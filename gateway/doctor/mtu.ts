import { setTimeout as sleep } from "node:timers/promises";
import type { Address } from "../../native/net/address.ts";
import type { Binding } from "../../native/sockets/binding.ts";
import { EchoSocket, echoHeaderBytes } from "../../native/sockets/echo.ts";
import { searchMtu, type Trial } from "../paths/mtu-search.ts";
import type { GatewayStatus } from "../status/types.ts";
import { kernelOf, siteOf, type Kernel, type DoctorContext } from "./context.ts";
import { findingsOf, type Finding } from "./finding.ts";
import { layoutOf, type Uplink } from "./layout.ts";
import { addressOf, bindingTo, firstAnswer } from "./probing.ts";

const ipHeaderBytes = { 4: 20, 6: 40 } as const;
const tokenBytes = 8;
/** How long to wait for the large ping's reply after the reply to the small ping that followed it. */
const lagMs = 30;
/** A link that loses most packets would keep the search going for minutes. */
const searchMs = 15_000;

/**
 * The size of the largest ping that is answered, to within 8 bytes and up to `most`. Undefined if small pings get
 * no answer either.
 */
async function measure(binding: Binding, target: Address, most: number): Promise<number | undefined> {
  const socket = new EchoSocket(binding, tokenBytes);
  const small = (): Promise<true | undefined> =>
    firstAnswer((onAnswer) => socket.send(target, "", () => onAnswer(true)));
  const endMs = performance.now() + searchMs;
  const trial: Trial = async (bytes) => {
    if (performance.now() > endMs) return "unclear";
    const large = { passed: false };
    const padding = Buffer.alloc(bytes - ipHeaderBytes[binding.family] - echoHeaderBytes - tokenBytes);
    const onReply = (): void => {
      large.passed = true;
    };
    const cancel = socket.send(target, "", onReply, padding);
    const isAlive = await small();
    if (!large.passed) await sleep(lagMs);
    socket.drain();
    cancel();
    if (large.passed) return "passed";
    return isAlive ? "lost" : "unclear";
  };
  const found = (await small()) && (await searchMtu(trial, most, most));
  socket.close();
  return found;
}

async function checkWanMtu(
  context: DoctorContext,
  kernel: Kernel,
  { name, device, family, targets }: Uplink,
): Promise<Finding> {
  const { ok, skipped, warning } = findingsOf("mtu", name);
  if (context.status?.wans.some((wan) => wan.name === name && wan.state === "offline"))
    return skipped("It is offline.");
  const most = kernel.network.devices.get(device)?.mtu ?? 0;
  const results = await Promise.all(
    targets.map(async (target) => {
      const address = await addressOf(target, family);
      const binding = address && bindingTo(address, device, kernel, context.claim);
      return {
        target,
        isRouted: binding !== undefined,
        bytes: (binding && (await measure(binding, address, most))) ?? 0,
      };
    }),
  );
  // The best counts, as some servers refuse large pings.
  const [best] = results.sort((one, other) => other.bytes - one.bytes);
  if (!best?.bytes)
    return skipped(
      results.some(({ isRouted }) => isRouted) ? "No target answers pings." : "No route leads to a target.",
    );
  if (best.bytes === most) return ok(`Packets of ${most} bytes reach ${best.target}.`);
  return warning(
    `Packets over ${best.bytes} bytes to ${best.target} vanish with no ICMP error, so large transfers from LANs may hang.`,
    `Unless that target refuses large pings, lower the MTU of ${device} from ${most}, in its CNI or network configuration:`,
    [`ip link set dev ${device} mtu ${best.bytes}`],
  );
}

/**
 * Measures a gateway's tunnels afresh. The daemon measures an idle path only when it comes up, so its figure may be
 * old.
 */
async function checkGatewayMtu(
  { network }: Kernel,
  { name, slice, paths, mtu: inUse = 0 }: GatewayStatus,
): Promise<Finding[]> {
  const { ok, skipped, warning } = findingsOf("mtu", name);
  const measured = await Promise.all(
    paths.map(async ({ id, state, wan = "its uplink", device: deviceName }) => {
      const device = [...network.devices.values()].find((one) => one.name === deviceName);
      const peer = device?.addresses.find((address) => address.peer)?.peer;
      if (state !== "up" || !peer) return [];
      const bytes = await measure({ family: 4, device: device.name, deviceIndex: device.index }, peer, device.mtu);
      return bytes ? { id, wan, bytes, most: device.mtu } : [];
    }),
  );
  const [least] = measured.flat().sort((one, other) => one.bytes - other.bytes);
  if (!least) return paths.length > 0 ? [skipped("No path answers.")] : [];
  const { id, wan, bytes, most } = least;
  if (bytes === most) return [ok(`Packets of ${most} bytes pass the tunnels that are up.`)];
  const adapted = inUse < most ? `The daemon sends at most ${inUse}` : "The daemon finds that within 15 s of traffic";
  return [
    warning(
      `Path ${id}, on ${wan}, carries packets of only ${bytes} bytes, not ${most}. ${adapted}, and TCP follows.`,
      `Have the underlay widened, or set slices.${slice}.mtu to ${bytes} at both ends.`,
    ),
  ];
}

/** Measures the path MTU of each WAN and tunnel with pings, and warns where it is below the device's MTU. */
export async function checkMtu(context: DoctorContext): Promise<Finding[]> {
  if (!context.status) siteOf(context);
  const kernel = kernelOf(context, "CAP_NET_ADMIN", "CAP_NET_RAW");
  const { wans = [], tunnels = [] } = layoutOf(context) ?? {};
  const findings = await Promise.all([
    ...wans.map((wan) => checkWanMtu(context, kernel, wan)),
    ...(context.status?.gateways ?? []).map((gateway) => checkGatewayMtu(kernel, gateway)),
  ]);
  const unmeasured = !context.status && tunnels.length > 0;
  return [
    ...findings.flat(),
    ...(unmeasured ? [findingsOf("mtu").skipped("Tunnels are measured only while the daemon runs.")] : []),
  ];
}
