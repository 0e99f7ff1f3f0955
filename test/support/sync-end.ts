// One gateway's ConnectionSync without a daemon. Its link to the other is a Unix socket.
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { ConnectionSync } from "../../gateway/ha/connections/sync.ts";
import { defaultClaim } from "../../native/net/claim.ts";
import { creationOf, deletionOf } from "../../native/netlink/conntrack-entry.ts";
import { ConntrackTable } from "../../native/netlink/conntrack-table.ts";
import { readNetwork } from "../../native/netlink/network.ts";
import { packAddress } from "../../native/netlink/packed.ts";
import { NetlinkSocket, protocols } from "../../native/netlink/socket.ts";

/** `shared` has the shared addresses of each device, which this host may or may not hold. */
export async function startEnd({ path, shared }) {
  const network = readNetwork(new NetlinkSocket(protocols.route));
  for (const [name, prefixes] of Object.entries(shared)) {
    const device = network.devices.get(name);
    const own = device.addresses.filter(({ prefix }) => !prefixes.includes(prefix));
    device.addresses = [...prefixes.map((prefix) => ({ prefix, shared: "held" })), ...own];
  }
  const followed = { claim: defaultClaim, network, roles: { wans: ["wan", "dhcp"], lans: ["lan"], attachments: [] } };
  const sync = new ConnectionSync({ followed: () => followed, onChange: () => undefined });
  const end = { sync, feed: undefined, link: undefined, incoming: undefined };

  const server = createServer((socket) => {
    let bytes = Buffer.alloc(0);
    end.incoming = socket.on("error", () => undefined).on("close", () => sync.forget());
    socket.on("data", (data) => {
      bytes = Buffer.concat([bytes, data]);
      while (bytes.length >= 4 && bytes.length >= 4 + bytes.readUInt32BE()) {
        sync.receive(bytes.subarray(4, 4 + bytes.readUInt32BE()));
        bytes = bytes.subarray(4 + bytes.readUInt32BE());
      }
    });
  });
  await once(server.listen(path), "listening");

  return Object.assign(end, {
    sendTo(partner) {
      const link = (end.link = connect(partner).on("error", () => undefined));
      end.feed = sync.sendTo({
        send(message) {
          const length = Buffer.alloc(4);
          length.writeUInt32BE(message.length);
          link.write(Buffer.concat([length, message]));
        },
        drained: () => once(link, "drain"),
        get backlogBytes() {
          return link.writableLength;
        },
      });
    },
    /** Adds or deletes masqueraded TCP connections, all in one turn of the event loop. Each number has its own. */
    stage(verb, first, count, client = "10.1.0.10") {
      const [source, gateway] = [packAddress(client), packAddress("192.0.2.1")];
      const table = new ConntrackTable();
      for (let number = first; number < first + count; number++) {
        const server = packAddress(`198.18.${number >> 15}.1`);
        const port = 1024 + (number & 0x7fff);
        const original = { source, destination: server, sourcePort: port, destinationPort: 443, zone: 0 };
        const reply = { source: server, destination: gateway, sourcePort: 443, destinationPort: port + 1, zone: 0 };
        const entry = { protocol: 6, original, reply, status: 6, mark: 0x200, timeoutSeconds: 600, state: 3 };
        table.write([verb === "add" ? creationOf(entry) : deletionOf(6, original)]);
      }
      table.close();
    },
    hangUp() {
      end.feed.stop();
      end.link.end();
    },
  });
}
