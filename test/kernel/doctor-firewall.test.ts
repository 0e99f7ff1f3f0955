import { beacon } from "../../deploy/lab/internet.ts";
import { pings, untilPings } from "../../deploy/lab/traffic.ts";
import { asInPod, daemonFlags, doctor, followRemedies, outcomes } from "../support/doctor.ts";
import { oneSite, twoSites } from "../support/lab.ts";
import test from "../support/serial.ts";

const docker = `*filter
:FORWARD DROP
:DOCKER-USER -
-A FORWARD -j DOCKER-USER
-A FORWARD -o docker0 -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
-A FORWARD -i docker0 ! -o docker0 -j ACCEPT
-A DOCKER-USER -j RETURN
COMMIT
`;

/** The shape of ufw's defaults: nothing new comes in or through. */
const ufw = `*filter
:INPUT DROP
:FORWARD DROP
:ufw-before-input -
:ufw-not-local -
:ufw-user-input -
:ufw-user-forward -
-A INPUT -j ufw-before-input
-A FORWARD -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
-A FORWARD -j ufw-user-forward
-A FORWARD -m limit --limit 3/min -j LOG --log-prefix "[UFW BLOCK] "
-A ufw-before-input -i lo -j ACCEPT
-A ufw-before-input -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
-A ufw-before-input -m conntrack --ctstate INVALID -j DROP
-A ufw-before-input -j ufw-not-local
-A ufw-before-input -j ufw-user-input
-A ufw-not-local -m addrtype --dst-type LOCAL -j RETURN
-A ufw-not-local -j DROP
-A ufw-user-input -p tcp --dport 22 -m comment --comment "-j DROP is no verdict here" -j ACCEPT
COMMIT
`;

const firewalld = `table inet other {
  set trusted { type ifname; elements = { "lo", "eth9" }; }
  chain zones { iifname @trusted accept; iifname vmap { "eth8" : accept, "net3" : goto public }; goto public; }
  chain public { tcp dport { 22, 80-90 } accept; reject; }
  chain passing { type filter hook forward priority 10; ct state vmap { established : accept, invalid : drop }; jump zones; }
}`;

function restore(site, backend, rules) {
  return site.pod.start([`iptables-${backend}-restore`], { input: rules }).succeeds();
}

test("each kind of filter that stops traffic is named, and its remedy lets the traffic pass", async (t) => {
  const { alpha, bravo } = await twoSites(t);
  const passes = (check) => Promise.all([check(alpha.app.host, bravo.app.address), check(alpha.lan.host, beacon.ipv4)]);
  const inPod = await asInPod(alpha);
  const cases = [
    ["Docker", () => restore(alpha, "nft", docker), inPod, /^iptables-nft -I DOCKER-USER -i slg\+ -o net0 -j ACCEPT$/m],
    ["nftables table inet other", () => alpha.pod.nft(firewalld), inPod, /^nft 'insert rule inet other passing/m],
    [
      "iptables-legacy table filter",
      () => restore(alpha, "legacy", "*filter\n-A FORWARD -j REJECT\nCOMMIT\n"),
      [],
      /^iptables-legacy -I FORWARD -i net3 -o net1 -j ACCEPT$/m,
    ],
  ];
  for (const [owner, stage, wrapper, command] of cases) {
    await stage();
    const [passed, { faults }] = await Promise.all([passes(pings), doctor(t, alpha, [], wrapper)]);
    t.deepEqual(passed, [false, false]);
    t.deepEqual(outcomes(faults), [`error firewall ${owner}`]);
    t.regex(faults[0].message, /drops traffic from net0 to net1, .*slice traffic on net0/);
    t.regex(faults[0].commands.join("\n"), command);
    await followRemedies(alpha, faults);
    await passes(untilPings);
    t.deepEqual((await doctor(t, alpha, [], wrapper)).faults, []);
  }
  const [unread] = (await doctor(t, alpha, [], inPod)).of("firewall");
  t.is(unread.outcome, "skipped");
  t.regex(unread.message, /legacy iptables may have IPv4 rules here, and iptables-legacy-save is not installed/);

  await restore(alpha, "nft", ufw);
  t.deepEqual(await passes(pings), [false, false]);
  const port = (await alpha.status()).gateways[0].paths[0].port;
  for (const wrapper of [[], inPod]) {
    const walls = (await doctor(t, alpha, [], wrapper)).faults.filter(({ check }) => check === "firewall");
    t.deepEqual(outcomes(walls), ["error firewall ufw", "error firewall ufw"]);
    const commands = walls.flatMap((wall) => wall.commands);
    for (const command of ["ufw route allow in on net0 out on slg+", `ufw allow ${port}/udp`, "ufw allow in on slg+"])
      t.true(commands.includes(command), command);
  }
});

test("rules for other traffic are no fault, and one that cannot be judged makes a warning", async (t) => {
  const { site } = await oneSite(t);
  const kubeProxy = `*filter
:KUBE-FORWARD -
-A FORWARD -m comment --comment "forwarding rules" -j KUBE-FORWARD
-A FORWARD -s 172.17.0.0/16 -j DROP
-A FORWARD -d 10.96.0.7/32 -p tcp -j REJECT
-A KUBE-FORWARD -m conntrack --ctstate INVALID -j DROP
-A KUBE-FORWARD -m mark --mark 0x8000/0x8000 -j DROP
-A KUBE-FORWARD -m mark --mark 0x4000/0x4000 -j ACCEPT
COMMIT
`;
  await restore(site, "nft", kubeProxy);
  await site.pod.nft(
    "table ip asleep { flags dormant; chain c { type filter hook forward priority 0; policy drop; }; }",
  );
  const judged = async (flags, wrapper) => outcomes((await doctor(t, site, flags, wrapper)).of("firewall"));
  t.deepEqual(await judged(daemonFlags(site)), ["ok firewall"]);
  t.deepEqual(await judged([], await asInPod(site)), ["ok firewall"]);
  await site.pod.run("iptables-nft", "-P", "FORWARD", "DROP");
  for (const flags of [daemonFlags(site), []])
    t.deepEqual(await judged(flags), ["warning firewall iptables-nft table filter"]);
});
