// Sizes the queues on both sides of a stock OpenVPN process by the time that it takes to empty them.
//
// Packets wait there only while the process is the bottleneck, so its own rate counts and not the line's. Where the
// settings give a lower rate, the queue is in a qdisc, which follows an edit at once. A running OpenVPN could not.

/** What one process moves on a modest core. Its cost is for each packet, whatever the size. */
const packetsPerMs = 40;
/** The wait in the TUN device's queue, or in the socket's. Only one of the two is full at a time. */
const waitMs = 7;
/** As long as the slice's queue on a WAN, so that the WAN's qdisc drops and counts what does not fit. */
const sendMs = 20;
/** The kernel charges a socket 2,304 bytes for a full packet, and doubles the size that it is given. */
const bytesPerPacket = 2304 / 2;

/** A TCP socket is left to the kernel, which sizes it by the round trip. A fixed size would cap its rate. */
export function queueLines(protocol: "udp" | "tcp"): string[] {
  const device = `txqueuelen ${waitMs * packetsPerMs}`;
  if (protocol === "tcp") return [device];
  const bytesFor = (ms: number): number => ms * packetsPerMs * bytesPerPacket;
  return [device, `rcvbuf ${bytesFor(waitMs)}`, `sndbuf ${bytesFor(sendMs)}`];
}
