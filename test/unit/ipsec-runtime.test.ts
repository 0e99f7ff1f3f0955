import test from "ava";
import { CharonLog, parseLogLine } from "../../gateway/ipsec/charon-log.ts";
import { defineTunnel, isOwnRequestId } from "../../gateway/ipsec/definition.ts";
import { identityConflicts } from "../../gateway/ipsec/identities.ts";
import { TunnelWatch } from "../../gateway/ipsec/tunnel-watch.ts";
import { decodePacket, encodePacket, packetTypes, ViciError } from "../../gateway/ipsec/vici-message.ts";

const [first, second, peer] = ["192.0.2.2", "192.0.2.10", "198.18.0.2"];
const child = { name: "lan", mode: "tunnel", startAction: "start", local: [], remote: [], proposals: ["aes128gcm16"] };

function tunnel(id, more = {}) {
  const credentials = { method: "psk", sharedKey: `key of ${id}` };
  const rest = { proposals: [], virtualAddresses: [], pools: [], children: [child], interfaceId: 7 };
  return {
    id,
    subject: { object: `IpsecSite/${id}` },
    remote: peer,
    localId: "us",
    remoteId: id,
    credentials,
    ...rest,
    ...more,
  };
}

function sa(more = {}) {
  const children = [{ id: "1", name: "lan", isInstalled: true, receivedBytes: 0, sentBytes: 0 }];
  return {
    id: "1",
    state: "established",
    isInitiator: true,
    localAddress: first,
    peerAddress: peer,
    children,
    ...more,
  };
}

function reviewer(watch) {
  return (nowMs, sas, best = first, dead = []) =>
    watch
      .review(sas, [peer], { sourceFor: () => best, isDead: (local) => dead.includes(local) }, nowMs)
      .map(({ type }) => type);
}

test("VICI messages have the bytes that the protocol gives them, and a short one is refused", (t) => {
  const packet = encodePacket(packetTypes.event, "e", { k: "v", none: undefined, s: { l: ["a", "bc"] } });
  const body = "07 0165  03 016b 000176  01 0173  04 016c 05 000161 05 00026263 06  02".replaceAll(" ", "");
  t.is(packet.toString("hex"), `0000001a${body}`);
  const message = new Map(Object.entries({ k: "v", s: new Map([["l", ["a", "bc"]]]) }));
  t.deepEqual(decodePacket(packet.subarray(4)), { type: packetTypes.event, name: "e", message });
  t.throws(() => decodePacket(packet.subarray(4, -3)), { instanceOf: ViciError });
  t.throws(() => encodePacket(packetTypes.request, "e", { k: "x".repeat(65_536) }), { instanceOf: ViciError });
});

test("with ESP in the kernel, each child's entries can be told as ours, and its packets get the outer mark", (t) => {
  const children = [child, { ...child, name: "host", mode: "transport" }];
  const define = (esp) =>
    defineTunnel(tunnel("a", { children }), [peer], { esp, mark: { value: 0x700, mask: 0xf00 } }).children;
  t.like(define("kernel").get("lan"), { if_id_in: 7, if_id_out: 7, set_mark_out: "0x700/0xffffffff" });
  t.true(isOwnRequestId(define("kernel").get("host").reqid));
  t.like(define("userspace").get("lan"), { if_id_in: undefined, reqid: undefined, set_mark_out: undefined });
});

test("a tunnel whose key would admit another's peer is refused, and the one that runs stays", (t) => {
  const refused = (tunnels, running = []) => [...identityConflicts(tunnels, running).keys()];
  const anyone = tunnel("any", { remote: undefined, remoteId: undefined });
  const office = tunnel("office.example");
  t.deepEqual(refused([office, tunnel("b"), tunnel("c", { remoteId: undefined })]), []);
  t.deepEqual(refused([anyone, office]), ["any"]);
  t.deepEqual(refused([anyone, office], [anyone]), ["office.example"]);
  t.deepEqual(refused([{ ...anyone, credentials: office.credentials }, office]), []);
  for (const remoteId of ["*.example", "@Office.Example", "us"])
    t.deepEqual(refused([office, tunnel("b", { remoteId })]), ["b"]);
  t.deepEqual(refused([office, tunnel("b", { remoteId: "*.test" })]), []);
  t.deepEqual(refused([office, { ...office, id: "twin" }]), ["twin"]);
  const renewed = { ...office, credentials: { method: "psk", sharedKey: "new" } };
  t.deepEqual(refused([{ ...office, id: "twin" }, renewed], [office]), ["twin"]);
  t.deepEqual(refused([tunnel("b", { remoteId: office.id }), renewed], [tunnel("b"), office]), ["b"]);
});

test("a refused tunnel is dialled without end, with pauses that grow to 30 s, and at once after an edit", (t) => {
  const watch = new TunnelWatch(tunnel("a"));
  const review = reviewer(watch);
  const seconds = Array.from({ length: 125 }, (_, second) => second).filter((now) => review(now * 1000, []).length > 0);
  t.deepEqual(seconds, [0, 1, 3, 7, 15, 31, 61, 91, 121]);
  watch.follow(tunnel("a"));
  t.deepEqual(review(125_000, []), ["initiate"]);
  t.deepEqual(review(130_000, [sa({ state: "connecting", children: [] })]), []);
});

test("a dial that brings up no child is a fault, and the next has a new IKE SA and the next address", (t) => {
  const watch = new TunnelWatch(tunnel("a"));
  const review = reviewer(watch);
  t.deepEqual([review(0, []), watch.condition], [["initiate"], "connecting"]);
  t.deepEqual(review(1000, [sa({ children: [] })]), ["terminate", "initiate"]);
  t.deepEqual([watch.condition, watch.reason, watch.failedDials], ["down", "failed", 1]);
});

test("a connection that fails leaves its sibling's IKE SA alone", (t) => {
  const watch = new TunnelWatch(tunnel("a", { children: [child, { ...child, name: "more" }] }));
  const review = reviewer(watch);
  for (const nowMs of [0, 1000, 3000]) t.deepEqual(review(nowMs, [sa()]), ["initiate"]);
  t.deepEqual([watch.condition, watch.failedDials], ["degraded", 0]);
});

test("a tunnel that is refused on one WAN is dialled at once from another", (t) => {
  const review = reviewer(new TunnelWatch(tunnel("a")));
  for (const nowMs of [0, 1000, 3000, 7000]) review(nowMs, [], second);
  t.deepEqual(review(8000, [], second), []);
  t.deepEqual(review(8001, [], first), ["initiate"]);
});

test("if both ends have dialled, both SAs leave a dead WAN", (t) => {
  const review = reviewer(new TunnelWatch(tunnel("a")));
  const sas = [sa(), sa({ id: "2", isInitiator: false })];
  t.deepEqual(review(0, sas, second, [first]), ["terminate", "terminate", "initiate"]);
});

test("an SA on the wrong WAN is replaced at once, and with MOBIKE only if it has not moved in time", (t) => {
  t.deepEqual(reviewer(new TunnelWatch(tunnel("a")))(0, [sa()], second), ["terminate", "initiate"]);
  const watch = new TunnelWatch(tunnel("a"));
  const review = reviewer(watch);
  watch.onMobike("1");
  t.deepEqual(review(0, [sa()], second), []);
  t.deepEqual(review(1000, [sa({ localAddress: second })], second), []);
  // The peer rekeys, which makes it the new SA's initiator.
  watch.onRekeyed("1", "2");
  const rekeyed = sa({ id: "2", localAddress: second, isInitiator: false });
  t.deepEqual([review(5000, [rekeyed]), watch.dueMs], [[], 6500]);
  t.deepEqual(review(6500, [rekeyed]), ["terminate", "initiate"]);
});

test("if the new SA comes from the same address again, it is not replaced in a loop", (t) => {
  const review = reviewer(new TunnelWatch(tunnel("a")));
  t.deepEqual(review(0, [sa()], second), ["terminate", "initiate"]);
  t.deepEqual(review(1, [sa({ id: "2" })], second), []);
  t.deepEqual(review(2, [sa({ id: "2" })], first), []);
  t.deepEqual(review(3, [sa({ id: "2" })], second), ["terminate", "initiate"]);
});

test("an SA that the peer has dialled leaves only a dead WAN, and is kept if nothing here can dial", (t) => {
  const called = sa({ isInitiator: false });
  const review = reviewer(new TunnelWatch(tunnel("a")));
  t.deepEqual(review(0, [called], second), []);
  t.deepEqual(review(1, [called], second, [first, second]), []);
  t.deepEqual(review(2, [called], second, [first]), ["terminate", "initiate"]);
  const watch = new TunnelWatch(tunnel("a", { children: [{ ...child, startAction: "none" }] }));
  t.deepEqual(reviewer(watch)(0, [called], second, [first]), []);
  t.deepEqual([watch.condition, watch.reason], ["down", "wan-offline"]);
});

test("the counts go on over a rekeying, and a fault stays until the tunnel is up", (t) => {
  const watch = new TunnelWatch(tunnel("a"));
  const review = reviewer(watch);
  const sent = (id, sentBytes) => ({ ...sa().children[0], id, sentBytes });
  for (const children of [[sent("1", 100)], [sent("1", 150), sent("2", 10)], [sent("2", 30)]])
    review(0, [sa({ children })]);
  t.is(watch.totals.sentBytes, 180);
  review(1, []);
  t.deepEqual([watch.condition, watch.reason], ["down", "closed"]);
  watch.onFault("no-answer");
  review(2, [sa({ state: "connecting", children: [] })]);
  t.is(watch.reason, "no-answer");
  review(3, [sa()]);
  t.deepEqual([watch.condition, watch.fault], ["up", undefined]);
});

test("a caller's failure is told with its address, and its identity cannot pass for a reason", (t) => {
  const log = new CharonLog();
  const read = (msg) => log.read(parseLogLine(`07[IKE] <4> ${msg}`));
  t.is(read(`${peer} is initiating an IKE_SA`), undefined);
  t.is(read(`looking for peer configs matching ${first}[%any]...${peer}[giving up after]`), undefined);
  t.deepEqual(read("no matching peer config found"), { type: "caller-fault", fault: "identity-unknown", caller: peer });
  t.is(read("<site-a|4> giving up after 6 retransmits"), undefined);
  t.like(log.read(parseLogLine("12[IKE] <site-a|5> giving up after 6 retransmits")), { tunnel: "site-a" });
});
