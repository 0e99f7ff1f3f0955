// Looks for keys in the memory of the real processes. The test derives them from Node's log of TLS secrets.
import { createHash, createHmac } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { untilPings } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { parseStaticKey } from "../../gateway/credentials/key-material.ts";
import { facingStock } from "../support/builtin.ts";
import { newLab, tunnelsOf } from "../support/lab.ts";
import { secretsIn } from "../support/memory.ts";
import test from "../support/serial.ts";

type Secrets = Record<string, Buffer>;

/** 256 bytes from TLS 1.3's exporter, with no context (RFC 8446, sections 7.1 and 7.5). */
function exportKeys(exporterSecret: Buffer, purpose: string): Buffer {
  const digest = `sha${8 * exporterSecret.length}`;
  const withLength = (bytes: Buffer): Buffer[] => [Buffer.from([bytes.length]), bytes];
  const expand = (secret: Buffer, label: string, length: number): Buffer => {
    const fields = [Buffer.from(`tls13 ${label}`), createHash(digest).digest()].flatMap(withLength);
    const info = Buffer.concat([Buffer.from([length >> 8, length & 255]), ...fields]);
    const blocks = [Buffer.alloc(0)];
    for (let count = 1; (count - 1) * secret.length < length; count++)
      blocks.push(
        createHmac(digest, secret)
          .update(blocks[count - 1])
          .update(info)
          .update(Buffer.from([count]))
          .digest(),
      );
    return Buffer.concat(blocks).subarray(0, length);
  };
  return expand(expand(exporterSecret, `EXPORTER-OpenVPN-${purpose}`, exporterSecret.length), "exporter", 256);
}

function dataKeysOf(exporterSecret: Buffer): Secrets {
  const keys = exportKeys(exporterSecret, "datakeys");
  return {
    clientKey: keys.subarray(0, 32),
    clientIv: keys.subarray(64, 72),
    serverKey: keys.subarray(128, 160),
    serverIv: keys.subarray(192, 200),
  };
}

/** The keys of dynamic tls-crypt that a server's data channel is given. */
function tlsCryptKeysOf(exporterSecret: Buffer, staticKey: Buffer): Secrets {
  const keys = Buffer.from(exportKeys(exporterSecret, "dynamic-tls-crypt").map((byte, at) => byte ^ staticKey[at]));
  return { cryptKey: keys.subarray(128, 160), cryptHmacKey: keys.subarray(192, 224) };
}

test("a data key is in the data channel's memory while it is used, and nowhere after it is replaced or its session ends", async (t) => {
  const story = async (cipher: string): Promise<void> => {
    const log = join(newLab(t).folder, "tls-secrets");
    const wrapper = ["env", `NODE_OPTIONS=--tls-keylog=${log}`];
    const { own, apps, files, startPeer } = await facingStock(t, "Server", { wrapper });
    const exporterSecrets = (): Buffer[] =>
      [...readFileSync(log, "utf8").matchAll(/^EXPORTER_SECRET \w+ (\w+)\n/gm)].map(([, hex]) =>
        Buffer.from(hex, "hex"),
      );
    const heldBy = (pid: number, secrets: Secrets): Promise<string[]> =>
      until("a whole reading of the memory", () => secretsIn(pid, secrets));
    const untilWiped = (what: string, pid: number, secrets: Secrets): Promise<boolean> =>
      until(`${what} to be wiped`, () => {
        const held = secretsIn(pid, secrets);
        if (held.length > 0) throw new Error(`with ${cipher}, it holds ${held.join()}`);
        return true;
      });

    const stock = await startPeer(`data-ciphers ${cipher}\nreneg-sec 2\n`);
    await untilPings(apps.client.host, apps.server.address);
    const [channel] = tunnelsOf(own.daemon);
    // A stopped client starts no renegotiation, so the first key is still installed.
    stock.signal("SIGSTOP");
    const [first] = await until("the log", () => exporterSecrets().length > 0 && exporterSecrets());
    const cryptKeys = tlsCryptKeysOf(first, parseStaticKey(files.server.pkiTAKeyFile));
    const inUse = { ...dataKeysOf(first), ...cryptKeys };
    t.deepEqual(await heldBy(channel, inUse), Object.keys(inUse), "the search finds what is in use");
    t.deepEqual(await heldBy(own.daemon.pid, inUse), Object.keys(cryptKeys), "the daemon keeps no data key");
    stock.signal("SIGCONT");

    await until("a fourth key, which replaces the first", () => exporterSecrets().length >= 4);
    await untilWiped("the first key", channel, dataKeysOf(first));
    await untilPings(apps.client.host, apps.server.address);

    await stock.stop("SIGKILL");
    // A client that connects again ends its earlier session.
    const ofSession = exporterSecrets().flatMap((secret, index) =>
      Object.entries(dataKeysOf(secret)).map(([name, key]) => [`${name} ${index}`, key]),
    );
    await startPeer();
    for (const pid of [channel, own.daemon.pid])
      await untilWiped("the session's keys", pid, { ...Object.fromEntries(ofSession), ...cryptKeys });
    t.deepEqual(tunnelsOf(own.daemon), [channel]);
  };
  await Promise.all(["AES-256-GCM", "CHACHA20-POLY1305"].map(story));
});
