import test from "ava";
import { decodeMessage, encodeMessage, keyOf, MessageError } from "../../gateway/ha/connections/messages.ts";
import { asTied, endsOf } from "../../gateway/ha/connections/ends.ts";
import { Scope } from "../../gateway/ha/connections/scope.ts";
import { defaultClaim } from "../../native/net/claim.ts";
import { packAddress } from "../../native/netlink/packed.ts";

/** `seenAs` is the client's address after NAT, and `leadsTo` the server's. */
function connection(client, dialled, { seenAs = client, leadsTo = dialled, mark = 0, zone = 0 } = {}) {
  return {
    protocol: 6,
    original: {
      source: packAddress(client),
      destination: packAddress(dialled),
      sourcePort: 40000,
      destinationPort: 80,
      zone,
    },
    reply: {
      source: packAddress(leadsTo),
      destination: packAddress(seenAs),
      sourcePort: 80,
      destinationPort: 50000,
      zone: 0,
    },
    status: 6,
    mark,
    timeoutSeconds: 300,
    state: 3,
    originalTag: 0,
    replyTag: 0,
  };
}

const devices = {
  lan: [{ prefix: "10.1.0.1/20", shared: "held" }, { prefix: "10.1.0.2/20" }],
  wan: [{ prefix: "192.0.2.1/24", shared: "absent" }],
  eth0: [{ prefix: "10.244.0.5/24" }],
  docker0: [{ prefix: "172.17.0.1/16" }],
};
const routes = { "10.9.0.5": "lan", "10.233.0.5": "cali1", "10.2.0.7": "slg1" };
const scope = new Scope(
  {
    claim: defaultClaim,
    roles: { wans: ["wan"], lans: ["lan"], attachments: [] },
    network: {
      devices: new Map(Object.entries(devices).map(([name, addresses]) => [name, { name, addresses }])),
      defaultRoutes: [{ device: "eth0" }],
    },
  },
  (address) => routes[address] ?? "eth0",
);
const far = "203.0.113.9";
const exposed = connection("10.2.0.7", "10.1.16.9", { leadsTo: "10.244.1.8", seenAs: "10.244.0.5", mark: 0x0103_0000 });

test("only what slicegate forwards is copied, and a gateway's own address ties a connection to it", (t) => {
  const masqueraded = { seenAs: "192.0.2.1", mark: 0x100 };
  const kinds = {
    shared: {
      masqueraded: connection("10.1.15.9", far, masqueraded),
      "behind a LAN's router": connection("10.9.0.5", far, masqueraded),
      forwarded: connection(far, "192.0.2.1", { leadsTo: "10.1.0.9" }),
      hairpin: connection("10.1.0.8", "192.0.2.1", { leadsTo: "10.1.0.9", seenAs: "10.1.0.1" }),
      "a relay's filtered slice": connection("10.2.0.7", "10.3.0.7", { zone: 257 }),
      "a slice with Docker's addresses": connection("172.17.0.2", far, { ...masqueraded, mark: 0x1_0100, zone: 1 }),
    },
    tied: {
      exposed,
      "masqueraded to its own address": connection("10.1.0.8", far, { seenAs: "10.244.0.5" }),
      "forwarded from its own address": connection(far, "10.244.0.5", { leadsTo: "10.1.0.9" }),
    },
    foreign: {
      "a tunnel": connection("192.0.2.1", far, { mark: 0x0201_0000 }),
      "to the host": connection("10.1.0.8", "10.1.0.2"),
      broadcast: connection("10.1.0.8", "10.1.15.255"),
      multicast: connection("10.1.0.8", "224.0.0.251"),
      bridged: connection("10.1.0.8", "10.1.0.9"),
      container: connection("172.17.0.2", far, masqueraded),
      "a container's port": connection("10.1.0.8", "10.1.0.1", { leadsTo: "172.17.0.2" }),
      "a pod with a route of its own": connection("10.233.0.5", far, masqueraded),
      "another program's zone": connection("10.1.0.8", far, { zone: 64000 }),
    },
  };
  for (const [kind, cases] of Object.entries(kinds))
    for (const [name, entry] of Object.entries(cases)) t.is(scope.kindOf(entry), kind, name);
});

test("a reset reaches a translated connection's peer by its slice, and its endpoint by the main table", (t) => {
  const [{ near: client, far: server }] = endsOf(asTied(exposed, scope), defaultClaim);
  t.like(client, { isTied: false, mark: 0x3_0000 });
  t.like(server, { isTied: true, mark: 0 });
  t.false(asTied(exposed, scope).canFinish);
});

test("a reset for a tied end inside a slice has that slice's mark", (t) => {
  const entry = { ...exposed, reply: { ...exposed.reply, zone: 3 } };
  const [{ far: server }] = endsOf({ entry, isClientTied: false, isServerTied: true }, defaultClaim);
  t.like(server, { isTied: true, mark: 0x3_0000 });
});

test("a caller from an IPsec tunnel for the Internet gets its reset in that tunnel", (t) => {
  const marksOf = (mark) => {
    const entry = connection("172.20.0.10", "192.168.10.1", { mark });
    const [{ near, far }] = endsOf({ entry, isClientTied: false, isServerTied: true }, defaultClaim);
    return [near.mark, far.mark];
  };
  t.deepEqual([0x0400_0000, 0x0500_0000].map(marksOf), [
    [0x0701_0000, 0],
    [0x0702_0000, 0],
  ]);
});

const records = [
  { type: "begin" },
  { type: "shared", entry: connection("fd00::1", "fd00::2", { mark: 0xf800_0100, zone: 7 }) },
  { type: "tied", ...asTied(exposed, scope) },
  { type: "ended", key: keyOf(exposed) },
  {
    type: "sticky",
    set: "sticky_1_wan_2_ipv4",
    replaces: true,
    sources: [{ key: packAddress(far), remainingMs: 9000 }],
  },
  { type: "whole" },
];

test("a message reads back as it was written, also with a later release's additions", (t) => {
  t.deepEqual(decodeMessage(encodeMessage(records)), records);
  for (const record of records) {
    const longer = Buffer.concat([encodeMessage([record]), Buffer.from("new")]);
    longer.writeUInt16BE(longer.length - 4, 2);
    const unknownRecord = Buffer.from([200, 0, 2, 1, 2]);
    t.deepEqual(decodeMessage(Buffer.concat([longer, unknownRecord])), [record]);
  }
});

test("a malformed message is refused with a reason, and never with another error", (t) => {
  const refuses = (message, reason) =>
    t.throws(() => decodeMessage(message), { instanceOf: MessageError, message: reason });
  refuses(Buffer.alloc(0), /version is missing/);
  refuses(Buffer.from([2]), /version is 2/);
  refuses(encodeMessage(records).subarray(0, -1), /middle of a record/);
  refuses(encodeMessage([{ ...records[4], set: "services_1_served" }]), /not a sticky rule's/);
  refuses(encodeMessage([{ type: "shared", entry: { ...exposed, state: 40 } }]), /state is unknown/);
  const whole = encodeMessage(records);
  for (let at = 0; at < whole.length; at++)
    for (const value of [0, 1, 3, 4, 6, 16, 255])
      try {
        decodeMessage(Buffer.from(whole).fill(value, at, at + 1));
      } catch (error) {
        t.true(error instanceof MessageError, String(error));
      }
});
