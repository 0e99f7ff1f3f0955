import test from "ava";
import { PeerPings } from "../../gateway/daemon/peer-pings.ts";

/** net1's pings, at a site whose paths run by net2. `lab.reached` has the addresses that answer by net1. */
function pingsTo(...addresses) {
  const lab = { reached: [], source: "192.0.2.2", sent: { net1: 0, net2: 0 }, sockets: 0 };
  const open = ({ device }) => {
    lab.sockets++;
    const send = (address, _, onAnswer) => {
      lab.sent[device]++;
      if (device === "net2" || lab.reached.includes(address)) onAnswer();
    };
    return { send, close: () => lab.sockets-- };
  };
  const pings = new PeerPings("net1", (device) => ({ device, source: { address: lab.source } }), open);
  const peers = addresses.map((address) => ({ address, wan: "net2" }));
  let nowMs = 0;
  /** Whether a peer spoke against net1 in the last second of these. */
  const blames = (seconds, order = {}) =>
    Array.from({ length: 2 * seconds }, () =>
      pings.review({ peers, pathsAreElsewhere: true, ...order }, (nowMs += 500)),
    )
      .slice(-2)
      .some(({ here, elsewhere }) => elsewhere && !here);
  return { lab, blames };
}

test("a peer that has never answered by a WAN does not speak against it, and is pinged slowly and by no other", (t) => {
  const { lab, blames } = pingsTo("private");
  t.deepEqual([blames(60), lab.sent], [false, { net1: 30, net2: 0 }]);
  t.deepEqual([blames(60, { isStandby: true }), lab.sent], [false, { net1: 36, net2: 0 }]);
});

test("a peer that has answered by a WAN speaks against it for as long as it is silent there", (t) => {
  const { lab, blames } = pingsTo("private", "public");
  lab.reached = ["public"];
  t.false(blames(10));
  lab.reached = [];
  t.deepEqual([blames(4), blames(600)], [true, true]);
  lab.reached = ["public"];
  t.false(blames(2));
});

test("a WAN with a path pings each peer once, and then holds no socket", (t) => {
  const { lab, blames } = pingsTo("one", "other");
  lab.reached = ["one", "other"];
  blames(60, { pathsAreElsewhere: false });
  t.like(lab, { sent: { net1: 2, net2: 0 }, sockets: 0 });
});

test("a peer stops counting when traffic passes without it, or the WAN's address changes, until it answers again", (t) => {
  const { lab, blames } = pingsTo("public");
  const fallSilent = () => {
    lab.reached = ["public"];
    blames(5, { pathsAreElsewhere: false });
    lab.reached = [];
  };
  fallSilent();
  blames(1, { hasReplies: true });
  t.true(blames(5), "replies that were under way change nothing");
  blames(1, { hasReplies: true });
  t.false(blames(60));
  fallSilent();
  t.true(blames(5));
  lab.source = "192.0.2.3";
  t.false(blames(5));
});
