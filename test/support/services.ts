// What a site's surroundings provide: DNS and DHCP, by dnsmasq and BusyBox.
import { writeFileSync } from "node:fs";
import { join, resolve } from "node:path";

function dnsmasq(host, ...flags) {
  const alone = ["--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts", "--leasefile-ro"];
  return host.start(["dnsmasq", ...alone, ...flags]);
}

/** Serves these names, and says that no other exists. */
export async function serveNames(host, names) {
  const file = join(host.lab.folder, `${host.name}.hosts`);
  const write = (all) =>
    writeFileSync(
      file,
      Object.entries(all)
        .map(([name, address]) => `${address} ${name}\n`)
        .join(""),
    );
  write(names);
  const server = dnsmasq(host, `--addn-hosts=${file}`, "--local=/#/");
  await server.prints(/read .*hosts/);
  return { server, change: (all) => (write(all), server.signal("SIGHUP")) };
}

/** A command to start a site's daemon under, which gives it the site's node as its resolver. */
export function withClusterDns(site) {
  const file = join(site.folder, "resolv.conf");
  writeFileSync(file, `nameserver ${site.node.address}\noptions timeout:1 attempts:1\n`);
  return ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/resolv.conf && exec "$@"', file];
}

/** The provider's DHCP server for one uplink, which leases the one address, or those up to `lastAddress`. */
export async function serveLease({ internet, providerDevice, address, nextHop }, lease = { address, nextHop }) {
  const range = [
    `--dhcp-range=${lease.address},${lease.lastAddress ?? lease.address},255.255.255.248`,
    `--dhcp-option=option:router,${lease.nextHop}`,
    ...(lease.mtu ? [`--dhcp-option=option:mtu,${lease.mtu}`] : []),
  ];
  const server = dnsmasq(
    internet,
    "--port=0",
    "--no-ping",
    "--dhcp-authoritative",
    "--bind-interfaces",
    `--interface=${providerDevice}`,
    ...range,
  );
  await server.prints(/IP range/);
  return server;
}

/** Takes the CNI's addresses from a site's WANs, and starts a DHCP client on each. Resolves to the clients. */
export async function leaseAddresses(site, otherInterfaces = []) {
  site.annotate([
    ...otherInterfaces,
    ...site.uplinks.map(({ device }) => ({ name: `provider-${device}`, interface: device })),
  ]);
  await site.pod.ip(...site.uplinks.map(({ device }) => `address flush dev ${device}`));
  const script = resolve("deploy/image/lease.sh");
  return site.uplinks.map(({ device }) =>
    site.pod.start(["busybox", "udhcpc", "-f", "-O", "mtu", "-T", "1", "-A", "1", "-i", device, "-s", script]),
  );
}

/** The provider renumbers the uplink. The client starts again as when its lease runs out, which takes two minutes at the least. */
export async function changeLease(uplink, server, client, lease) {
  const { internet, providerDevice } = uplink;
  await server.stop();
  await internet.ip(`address flush dev ${providerDevice}`, `address add ${lease.nextHop}/29 dev ${providerDevice}`);
  await serveLease(uplink, lease);
  client.signal("SIGUSR2");
  await client.prints(/released/);
  client.signal("SIGUSR1");
}

/** Makes the site one with no second network for its apps. */
export async function detachSlice(site) {
  await site.pod.ip("link delete net0");
  site.annotate(site.uplinks.map(({ device, nextHop }) => ({ name: device, interface: device, gwipaddress: nextHop })));
}
