import { untilPings } from "../../deploy/lab/traffic.ts";
import { stoppedSites } from "../support/lab.ts";
import { keepOnePort, untilCarriedBy } from "../support/paths.ts";
import test from "../support/serial.ts";

test("a server follows a session that a balancer moves to its other WAN", async (t) => {
  const { internet, alpha, bravo } = await stoppedSites(t);
  keepOnePort(alpha, bravo);
  await alpha.start(["--log-level", "debug"]);
  await bravo.start();
  await untilCarriedBy(alpha, "net1");

  const [first, second] = alpha.uplinks;
  // A packet of the server's must not be the first after the flush, or its flow would stay as it was.
  await internet.nft(`table ip balancer {
    chain in { type nat hook prerouting priority -100; ip daddr ${first.address} meta l4proto udp dnat to ${second.address}; }
    chain passing { type filter hook forward priority 0; ip saddr ${first.address} meta l4proto udp ct state new drop; }
    chain out { type nat hook postrouting priority 100; ct status dnat snat to ${second.nextHop}; }
  }`);
  await internet.run("conntrack", "--flush");
  await untilCarriedBy(alpha, "net2");
  t.true(await untilPings(bravo.app.host, alpha.app.address));
  t.is(alpha.daemon.output.match(/Peer Connection Initiated/g).length, 1, "it has not shaken hands again");
});
