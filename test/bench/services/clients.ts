// Programs that run on a lab's hosts. The arguments are a program's name and its options as JSON. Each prints lines of JSON.
import { createSocket } from "node:dgram";
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import dnsPacket from "dns-packet";

const nowMs = () => performance.timeOrigin + performance.now();
const print = (value) => console.log(JSON.stringify(value));
const queryFor = (name) => dnsPacket.encode({ type: "query", questions: [{ name, type: "A" }] });
const openSocket = () => createSocket({ type: "udp4", recvBufferSize: 1 << 22 }).on("error", () => {});

/** Returns a function that sends one query, with no cache. It resolves to the addresses, or to undefined if none come back. */
function resolver(server, patienceMs) {
  const [socket, waiting] = [openSocket(), new Map()];
  let lastId = 0;
  socket.on("message", (bytes) => {
    const { id, answers } = dnsPacket.decode(bytes);
    waiting.get(id)?.(answers.map(({ data }) => data));
  });
  return (name) =>
    new Promise((resolve) => {
      const [query, id] = [queryFor(name), (lastId = (lastId + 1) % 65_536)];
      const timer = setTimeout(resolve, patienceMs);
      waiting.set(id, (addresses) => (clearTimeout(timer), waiting.delete(id), resolve(addresses)));
      query.writeUInt16BE(id);
      socket.send(query, 53, server);
    });
}

const programs = {
  /** Tells each TCP client the address that it has reached. */
  async serve({ port }) {
    const server = createServer((socket) => socket.on("error", () => {}).end(socket.localAddress));
    await once(server.listen(port, "0.0.0.0"), "listening");
    print("started");
  },

  /** The baseline for `load`: it sends each datagram back. */
  async echo({ port }) {
    const socket = createSocket({ type: "udp4", lookup: (address, _, done) => done(null, address, 4) });
    socket.on("message", (bytes, from) => socket.send(bytes, from.port, from.address));
    socket.on("listening", () => print("started")).bind(port, "0.0.0.0");
  },

  /** Asks for each name in turn until it has an address, and prints when it had. */
  async await({ server, names }) {
    const ask = resolver(server, 20);
    print("started");
    for (const name of names) {
      while (!(await ask(name))?.length) await sleep(10);
      print({ name, atMs: nowMs() });
    }
    process.exit();
  },

  /** Asks each 5 ms, and prints the waits of over 5 ms. A daemon has one thread, so those show its stalls. */
  async wait({ server, name }) {
    const ask = resolver(server, 5000);
    setInterval(async () => {
      const atMs = nowMs();
      if ((await ask(name)) && nowMs() - atMs > 5) print({ atMs, waitMs: nowMs() - atMs });
    }, 5);
    print("started");
  },

  /**
   * Opens a connection each 10 ms, to `address` or to what `name` has then. When another server than before answers,
   * it prints which, and when the former one last did.
   */
  async dial({ server, name, address, port }) {
    const ask = resolver(server, 1000);
    let last = { number: 0 };
    let count = 0;
    setInterval(async () => {
      const number = ++count;
      const host = address ?? (await ask(name))?.[0];
      if (!host) return;
      // Less than TCP's first retransmission, so that only a new connection can succeed.
      const socket = connect({ host, port, timeout: 900 }).on("error", () => {});
      socket.on("timeout", () => socket.destroy());
      socket.on("data", (data) => {
        const answer = { number, by: String(data), atMs: nowMs() };
        if (number < last.number) return;
        if (answer.by !== last.by) print({ ...answer, formerMs: last.atMs });
        last = answer;
      });
    }, 10);
    print("started");
  },

  /** Asks for the names in turn: `perSecond` times whatever comes back, or else as fast as 64 open queries allow. */
  async load({ server, port, names, seconds, perSecond, isEcho }) {
    const [socket, queries, sentMs, waitsMs] = [openSocket(), names.map(queryFor), [], []];
    socket.connect(port, server);
    await once(socket, "connect");
    let [sent, isOver] = [0, false];
    const send = () => {
      const query = Buffer.from(queries[sent % queries.length]);
      query.writeUInt16BE(sent % 65_536);
      sentMs[sent++ % 65_536] = performance.now();
      socket.send(query);
    };
    socket.on("message", (bytes) => {
      const hasAddress = isEcho || bytes.readUInt16BE(6) > 0;
      if (hasAddress) waitsMs.push(performance.now() - sentMs[bytes.readUInt16BE(0)]);
      if (!perSecond && !isOver) send();
    });
    const startMs = performance.now();
    while (sent < 64) send();
    while (performance.now() - startMs < seconds * 1000) {
      await sleep(1);
      // After a stall of its own it catches up by degrees, as many clients would not all ask at once.
      const due = Math.min(sent + 64, ((performance.now() - startMs) * (perSecond ?? 0)) / 1000);
      while (sent < due) send();
    }
    isOver = true;
    await sleep(200);
    waitsMs.sort((one, other) => one - other);
    print({ sent, answered: waitsMs.length, slowMs: waitsMs[Math.floor(0.99 * waitsMs.length)] });
    process.exit();
  },
};

await programs[process.argv[2]](JSON.parse(process.argv[3]));
