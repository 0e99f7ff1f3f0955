import { Capture } from "../../deploy/lab/capture.ts";
import { until } from "../../deploy/lab/until.ts";

/** Stands in every packet that a test's app sends. Ping repeats up to 16 bytes. */
export const marker = Buffer.from("in-the-clear!");
export const markerFlags = ["-p", marker.toString("hex")];

const fencePort = 9;

/**
 * Captures what a host sends or receives on a device. `finish` sends one more datagram out of the device and waits
 * for it, so that "nothing was seen" cannot mean "nothing was written yet".
 */
export async function watchDevice(host, device, neighbour, filter = "ip") {
  const capture = await Capture.start(host, device, `(${filter}) or udp dst port ${fencePort}`);
  const isFence = ({ bytes }) => bytes.includes("the fence");
  return {
    async finish() {
      await host
        .start(["socat", "-u", "-", `UDP4:${neighbour}:${fencePort},so-bindtodevice=${device}`], { input: "the fence" })
        .succeeds();
      await until("the capture to catch up", () => capture.packets.some(isFence));
      return (await capture.stop()).filter((packet) => !isFence(packet));
    },
  };
}

/** Watches every way out of a site for the slice's addresses or payload. `finish` gives those packets. */
export async function watchForClearText(site) {
  const watches = await Promise.all([
    ...site.uplinks.map(({ internet, providerDevice, address }) => watchDevice(internet, providerDevice, address)),
    watchDevice(site.node.host, "eth0", site.addresses.cluster),
    watchDevice(site.lan.host, "eth0", site.addresses.lan),
  ]);
  const isInner = (address) => /^(10\.1|169\.254)\./.test(address);
  return {
    async finish() {
      const packets = (await Promise.all(watches.map((watch) => watch.finish()))).flat();
      // What the LAN host itself sends, and the errors that it gets back, are on its own wire by right.
      return packets
        .filter(({ source, destination }) => source !== site.lan.address && destination !== site.lan.address)
        .filter(({ source, destination, bytes }) => isInner(source) || isInner(destination) || bytes.includes(marker))
        .map(({ source, destination }) => `${source} > ${destination}`);
    },
  };
}
