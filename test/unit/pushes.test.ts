import test from "ava";
import { parseOpenVpnText } from "../../gateway/credentials/openvpn-text.ts";
import { readUpstreamPushes } from "../../gateway/credentials/upstream-pushes.ts";
import { opcodes } from "../../gateway/engines/builtin/packet.ts";
import { TlsCrypt } from "../../gateway/engines/builtin/tls-crypt.ts";

const read = (...lines) => readUpstreamPushes(parseOpenVpnText(lines.join("\r\n")));
const resolver = (address) => `push "dhcp-option DNS ${address}"`;

test("a Secret can have only resolvers and a keepalive pushed, and only as addresses and numbers", (t) => {
  t.is(read("keepalive 10 60", 'push "route 10.0.0.0 255.0.0.0"', resolver("dns.example")), undefined);
  t.deepEqual(read("keepalive 10 60", resolver("192.0.2.53"), resolver("192.0.2.54,redirect-gateway")), {
    resolvers: ["192.0.2.53"],
    keepaliveSeconds: [10, 60],
  });
  t.deepEqual(read("keepalive 10 $(id)", resolver("192.0.2.53")), { resolvers: ["192.0.2.53"] });
  t.is(read(...Array.from({ length: 100 }, (_, last) => resolver(`192.0.2.${last}`))).resolvers.length, 4);
});

test("tls-crypt refuses a packet that is altered or cut short anywhere", (t) => {
  // With the same keys for both directions, it opens what it has sealed.
  const crypt = new TlsCrypt(Buffer.alloc(256, 1), Buffer.alloc(256, 2));
  const message = { id: 3, payload: Buffer.from("clear text") };
  const sealed = crypt.seal({ opcode: opcodes.control, keyId: 1, sessionId: Buffer.alloc(8), acks: [], message });
  t.false(sealed.includes(message.payload));
  t.deepEqual(crypt.open(sealed).message, message);
  for (const place of sealed.keys()) {
    const altered = Buffer.from(sealed);
    altered[place] ^= 1;
    t.deepEqual([crypt.open(altered), crypt.open(sealed.subarray(0, place))], ["tlsAuth", "tlsAuth"]);
  }
});
