import { hkdfSync } from "node:crypto";
import { open } from "node:fs/promises";
import { Failure, reasonOf } from "../../native/errors/failure.ts";
import { limits } from "../../native/parsing/limits.ts";
import type { Store } from "../store/store.ts";
import type { HeartbeatKey } from "./model.ts";

const leastBytes = 16;
const remedy = "Make one with: head -c 32 /dev/urandom | base64";

/** The keys that follow from one key file. `id` tells nothing of them. */
export interface HaKey extends HeartbeatKey {
  state: Buffer;
  /** The file's content, in base64. */
  content: string;
}

/** Any bytes are a key. Space around them and a BOM do not count, so that an editor cannot change it. */
export function deriveKey(content: Buffer): HaKey {
  const secret = Buffer.from(
    content.toString("latin1").replace(/^(\xef\xbb\xbf)?[ \t\r\n]*|[ \t\r\n]*$/g, ""),
    "latin1",
  );
  if (secret.length < leastBytes) throw new Failure(`it has fewer than ${leastBytes} characters`);
  const derive = (use: string, bytes: number): Buffer =>
    Buffer.from(hkdfSync("sha256", secret, "slicegate ha", use, bytes));
  return {
    id: derive("id", 8).toString("hex"),
    heartbeats: derive("heartbeats", 32),
    state: derive("state", 32),
    content: secret.toString("base64"),
  };
}

async function readKey(path: string): Promise<HaKey> {
  const file = await open(path);
  try {
    const { buffer, bytesRead } = await file.read({ buffer: Buffer.alloc(limits.haKeyBytes + 1) });
    if (bytesRead > limits.haKeyBytes) throw new Failure(`it has more than ${limits.haKeyBytes} bytes`);
    return deriveKey(buffer.subarray(0, bytesRead));
  } finally {
    await file.close();
  }
}

/**
 * The key of `ha.keyFile`. After a change, the key before it stays in use until the other gateway has the new one. The keys
 * in use are stored, so a restart does not depend on the file.
 */
export class KeyFile {
  /** The newest first. */
  keys: HaKey[];
  /** Why the file cannot be used now. The keys then stay as they are. */
  fault: string | undefined;

  constructor(private readonly stored: Pick<Store["haKeys"], "value" | "save">) {
    this.keys = stored.value.map((content) => deriveKey(Buffer.from(content, "base64")));
  }

  async read(path: string): Promise<void> {
    try {
      const key = await readKey(path);
      const former = this.keys.slice(-1).filter(({ id }) => id !== key.id);
      if (key.id !== this.keys[0]?.id) this.use([key, ...former]);
      this.fault = undefined;
    } catch (error) {
      this.fault = `The key file ${path} cannot be used: ${reasonOf(error)}. ${remedy}, and copy it to both gateways.`;
    }
  }

  /** Takes in the keys that the other gateways' heartbeats are made with. */
  onHeard(keyIds: readonly string[]): void {
    const [newest, former] = this.keys;
    if (newest && former && keyIds.length > 0 && keyIds.every((id) => id === newest.id)) this.use([newest]);
  }

  private use(keys: HaKey[]): void {
    this.keys = keys;
    this.stored.save(keys.map(({ content }) => content));
  }
}
