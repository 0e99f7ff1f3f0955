// IpsecProposal's three fields, and the proposals that strongSwan is given for them.
export interface Algorithms {
  encryption: string;
  hash: string;
  group: string;
}

const aead = /^((aes|camellia)(128|192|256)ccm|aes(128|192|256)gcm)(8|12|16|64|96|128)?$|^chacha20poly1305$/;
const plainCipher = /^(aes|camellia)((128|192|256)(ctr)?)?$/;

/** Each hash, with the pseudo-random function that IKE takes in its place beside an AEAD cipher. */
const prfs = new Map([
  ...["sha", "sha1"].map((name) => [name, "prfsha1"] as const),
  ...[256, 384, 512].flatMap((bits) => [`sha${bits}`, `sha2_${bits}`].map((name) => [name, `prfsha${bits}`] as const)),
  ...["sha256_96", "sha2_256_96"].map((name) => [name, "prfsha256"] as const),
  ["aesxcbc", "prfaesxcbc"],
]);

const group =
  /^(modp(2048(s224|s256)?|3072|4096|6144|8192)|ecp(224|256|384|521)|ecp(224|256|384|512)bp|(curve|x)(25519|448))$/;

interface Choice {
  known: (name: string) => boolean;
  /** The names that are refused, each with the reason. */
  broken: [names: RegExp, why: string][];
  advice: string;
}

const choices: Record<keyof Algorithms, Choice> = {
  encryption: {
    known: (name) => aead.test(name) || plainCipher.test(name),
    broken: [
      [/^null$|^aes\d*gmac$/, "does not encrypt"],
      [/^(3?des|cast(128)?|blowfish\d*)$/, "is broken: its blocks have only 64 bits"],
    ],
    advice: "aes256gcm16, aes256 or chacha20poly1305",
  },
  hash: {
    known: (name) => prfs.has(name),
    broken: [[/^md5(_128)?$/, "is broken"]],
    advice: "sha256, sha384 or sha512",
  },
  group: {
    known: (name) => group.test(name),
    broken: [[/^(modp(768|1024(s160)?|1536)|ecp192)$/, "is broken: the group is too small"]],
    advice: "x25519, ecp256 or modp3072",
  },
};

/** Returns why a name in lower case cannot be used, with the remedy, or undefined if it can. */
export function algorithmFault(part: keyof Algorithms, name: string): string | undefined {
  const { known, broken, advice } = choices[part];
  if (known(name)) return undefined;
  const why = broken.find(([names]) => names.test(name))?.[1];
  return why
    ? `${name} ${why}. Use ${advice}, at both ends.`
    : `expected an algorithm such as ${advice}, got "${name.slice(0, 32)}".`;
}

const groups = "x25519-ecp256-ecp384-ecp521-modp3072-modp4096-modp2048";
const ciphers = ["aes256gcm16-aes128gcm16", "aes256-aes192-aes128-sha256-sha384-sha512"] as const;

/** They stand in for strongSwan's `default`, which has 3DES. ESP is offered with and without a key exchange. */
const defaults = {
  ike: [`${ciphers[0]}-prfsha256-prfsha384-prfsha512-${groups}`, `${ciphers[1]}-${groups}`],
  esp: [...ciphers, ...ciphers.map((cipher) => `${cipher}-${groups}`)],
};

function proposalOf(protocol: "ike" | "esp", { encryption, hash, group: exchange }: Algorithms): string {
  const prf = protocol === "ike" ? [prfs.get(hash)] : [];
  // strongSwan derives no PRF from a truncated hash.
  const hashes = aead.test(encryption) ? prf : [hash, ...(hash.endsWith("_96") ? prf : [])];
  return [encryption, ...hashes, exchange].join("-");
}

/** Returns the named proposals, followed by the defaults unless they are forced. */
export function proposalsFor(protocol: "ike" | "esp", named: readonly Algorithms[], isForced: boolean): string[] {
  const own = named.map((algorithms) => proposalOf(protocol, algorithms));
  return [...new Set(isForced && own.length > 0 ? own : [...own, ...defaults[protocol]])];
}
