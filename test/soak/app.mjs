// A host's live traffic: it sends to each target, echoes what comes, and keeps printing how it fares.
import { createSocket } from "node:dgram";
import process from "node:process";
import { setInterval } from "node:timers";

const order = JSON.parse(process.argv[2]);
const { name, network = "open", marker, port, secretTargets = [], openTargets = [] } = order;
const intervalMs = 50;
/** The same in every process. */
const nowMs = () => Number(process.hrtime.bigint() / 1_000_000n);

/** By target, when the last packet that was echoed had been sent. Strangers are senders of another network. */
const report = { answeredMs: {}, answers: 0, strangers: [] };
const socket = createSocket("udp4").on("error", () => undefined);

function send(address, toPort, packet) {
  const prefix = secretTargets.includes(address) ? marker : "";
  socket.send(prefix + JSON.stringify(packet), toPort, address, () => undefined);
}

socket.on("message", (data, from) => {
  const text = data.toString();
  const packet = JSON.parse(text.slice(text.indexOf("{")));
  if (packet.network !== network) report.strangers = [...new Set([...report.strangers, packet.sender])];
  else if (!packet.isEcho) send(from.address, from.port, { ...packet, sender: name, isEcho: true });
  else [report.answeredMs[packet.sender], report.answers] = [packet.sentMs, report.answers + 1];
});

socket.bind(port, order.address, () =>
  setInterval(() => {
    for (const address of [...secretTargets, ...openTargets])
      send(address, port, { network, sender: name, sentMs: nowMs() });
    process.stdout.write(`${JSON.stringify(report)}\n`);
  }, intervalMs),
);
