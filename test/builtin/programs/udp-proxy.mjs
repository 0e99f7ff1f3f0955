// A UDP proxy between a client and its server, which loses, forges or replays packets:
//  udp-proxy.mjs ADDRESS SERVER PORT lossy|forging|repeating
import { Buffer } from "node:buffer";
import { createSocket } from "node:dgram";
import process from "node:process";
import { setInterval, setTimeout } from "node:timers";

const [address, server, port, mode] = process.argv.slice(2);
const [front, back, forger] = [0, 1, 2].map(() => createSocket({ type: "udp4", recvBufferSize: 1 << 22 }));
const isData = (packet) => packet[0] >> 3 === 9;
let client;
let count = 0;

/** Loses every fifth packet, and holds others back by up to 60 ms. */
function lossy(send) {
  if (count++ % 5 !== 0) setTimeout(send, (count * 37) % 61);
}

/** From another port: a changed copy and a short one ahead of each packet, and the same again after it. */
function forging(packet, send) {
  const forge = (bytes) => forger.send(bytes, port, server);
  const changed = Buffer.from(packet);
  changed[changed.length - 1 - (count++ % 16)] ^= 1;
  forge(changed);
  forge(packet.subarray(0, count % packet.length));
  send(() => forge(packet));
}

/** From another port: the client's first packet, over and over. */
function repeating(packet, send) {
  if (count++ === 0) setInterval(() => Array.from({ length: 100 }, () => forger.send(packet, port, server)), 5);
  send();
}

front.on("message", (packet, from) => {
  client = from;
  const send = (then) => back.send(packet, port, server, then);
  if (mode === "lossy") lossy(send);
  else if (mode === "forging") forging(packet, send);
  else repeating(packet, send);
});
back.on("message", (packet) => {
  const send = () => front.send(packet, client.port, client.address);
  if (mode === "lossy") lossy(send);
  else send();
});
forger.on("message", (packet) => isData(packet) && process.stdout.write("the server followed a forgery\n"));
back.bind(0, () => forger.bind(0, () => front.bind(port, address, () => process.stdout.write("listening\n"))));
