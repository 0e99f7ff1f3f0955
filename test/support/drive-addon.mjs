// Calls each function of the addon, rightly and wrongly:  node --expose-gc drive-addon.mjs ADDON
// Run it in a namespace with no link.
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import console from "node:console";
import { closeSync, existsSync, readdirSync } from "node:fs";
import { createRequire } from "node:module";
import process from "node:process";
import { setImmediate as nextTurn } from "node:timers/promises";

const addon = createRequire(import.meta.url)(process.argv[2]);
const { Socket, createTun, disableOffloads, attachTun, memoryFile, socketPair, sendDescriptors, ...unknown } = addon;
assert.deepEqual(unknown, {});
const methods = Object.getOwnPropertyNames(Socket.prototype).filter((name) => name !== "constructor");
const [udp, tcp] = [
  [2, 2, 0],
  [2, 1, 0],
];

/** Each has an allocation of its own, so that a byte too many is seen. */
function bytes(...values) {
  return Buffer.from(new Uint8Array(values).buffer);
}

const loopback = (port) => bytes(2, 0, port >> 8, port & 255, 127, 0, 0, 1, ...Array(8).fill(0));
const readable = (socket, then) => new Promise((resolve) => socket.onReady("read", () => resolve(then())));

async function rightly() {
  const [server, client] = [new Socket(...udp), new Socket(...udp)];
  server.setOption(1, 2, bytes(1, 0, 0, 0));
  // ret #-1
  server.attachFilter(bytes(6, 0, 0, 0, 255, 255, 255, 255));
  server.bind(loopback(7000));
  assert.equal(server.receive(bytes(0)), -1);
  client.send(Buffer.alloc(3000, 7), loopback(7000));
  const small = bytes(0, 0);
  // A listener may close its own socket, and drop the last reference to it.
  const length = await readable(server, () => {
    const whole = server.receive(small);
    server.close();
    globalThis.gc();
    return whole;
  });
  assert.deepEqual([length, [...small]], [3000, [7, 7]]);

  // An error on a socket also wakes its listener.
  client.connect(loopback(7000));
  client.send(bytes(1), loopback(7000));
  await readable(client, () => {
    assert.throws(() => client.receive(small), { errno: 111 });
    client.close();
  });

  const caller = new Socket(...tcp);
  caller.connect(loopback(7001));
  await new Promise((resolve) => caller.onReady("write", resolve));
  assert.throws(() => caller.connect(loopback(7001)), { errno: 111 });
  closeSync(caller.release());
  assert.equal(caller.release(), -1);

  createTun("fifteen-letters");
  assert.ok(existsSync("/proc/sys/net/ipv4/conf/fifteen-letters"));
  assert.throws(() => createTun("fifteen-letters"), { errno: 16 });
  disableOffloads("fifteen-letters");
  assert.throws(() => disableOffloads("absent"), { errno: 19 });
  assert.throws(() => createTun("sixteen--letters"), { errno: 22 });

  const sent = [attachTun("fifteen-letters").descriptor, memoryFile()];
  const pair = socketPair();
  sendDescriptors(pair[0], ...sent);
  assert.throws(() => sendDescriptors(pair[0], sent[0], -1), { errno: 9 });
  for (const descriptor of [...sent, ...pair]) closeSync(descriptor);
}

function wrongly() {
  const detached = bytes(1, 2, 3);
  globalThis.structuredClone(detached.buffer, { transfer: [detached.buffer] });
  const buffers = [bytes(), bytes(2), loopback(9), Buffer.alloc(70_000), detached, new Float64Array(3)];
  const odd = [undefined, -1, 2, NaN, 2 ** 40, 1n, "", "read", "\0".repeat(99), {}, () => undefined, ...buffers];
  const triples = odd.flatMap((first) =>
    odd.flatMap((second) => [
      [first, second],
      [first, second, bytes(1)],
      [1, first, second],
    ]),
  );
  const attempt = (call) => {
    try {
      return call();
    } catch (error) {
      assert.ok(error instanceof Error, String(error));
    }
  };
  for (const args of [[], ...triples]) {
    attempt(() => new Socket(2, ...args))?.close();
    for (const name of methods) {
      const socket = new Socket(...udp);
      const answer = attempt(() => socket[name](...args));
      if (name === "release") closeSync(answer);
      socket.close();
      attempt(() => socket[name](...args));
    }
  }
  for (const value of odd) {
    assert.throws(() => createTun(value === "read" ? "a/b" : value));
    assert.throws(() => disableOffloads(value));
    assert.throws(() => attachTun(value === "read" || value === "" ? "a/b" : value));
    assert.throws(() => sendDescriptors(-1, value, value));
    for (const name of methods) assert.throws(() => Socket.prototype[name].call(value));
  }
  assert.throws(() => Socket(...udp));
  assert.throws(() => new Socket());
  const socket = new Socket(...udp);
  assert.throws(() => socket.onReady("read", {}));
  assert.throws(() => socket.onReady("sideways", () => undefined));
  socket.close();
}

const descriptors = () => readdirSync("/proc/self/fd").length;
const before = descriptors();
await rightly();
wrongly();
// Those that nobody closes are closed when they are collected.
Array.from({ length: 100 }, () => void new Socket(...udp));
for (let turn = 0; descriptors() > before; turn++) {
  assert.ok(turn < 100, "descriptors are left open");
  globalThis.gc();
  await nextTurn();
}
console.log("done");
// One is still watched at the end.
new Socket(...udp).onReady("read", () => undefined);
process.exit(0);
