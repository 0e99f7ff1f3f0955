import "reflect-metadata";
import { getDiffieHellman, KeyObject, randomBytes } from "node:crypto";
import * as x509 from "@peculiar/x509";
import { formatStaticKey, staticKeyBytes } from "../credentials/key-material.ts";

export interface Identity {
  certificate: string;
  privateKey: string;
}

/** As PEM. The CA's own key is thrown away, so nothing more can ever be issued for the pair. */
export interface PairKeys {
  ca: string;
  server: Identity;
  client: Identity;
  tlsAuthKey: string;
  dhParameters: string;
}

const algorithm = {
  name: "RSASSA-PKCS1-v1_5",
  hash: "SHA-256",
  publicExponent: new Uint8Array([1, 0, 1]),
  modulusLength: 2048,
};
const dayMs = 24 * 60 * 60 * 1000;

function newKeys(): Promise<CryptoKeyPair> {
  return crypto.subtle.generateKey(algorithm, true, ["sign", "verify"]);
}

/** RFC 3526's 2048-bit group. We use ECDHE, but upstream's server will not start without the file. */
function dhParameters(): string {
  const sequenceAndIntegerHeads = Buffer.from("308201080282010100", "hex");
  const generatorTwo = Buffer.from("020102", "hex");
  const der = Buffer.concat([sequenceAndIntegerHeads, getDiffieHellman("modp14").getPrime(), generatorTwo]);
  return `${x509.PemConverter.encode(new Uint8Array(der), "DH PARAMETERS")}\n`;
}

/** Makes a new CA, both ends' certificates and a tls-auth key for one pair of sites. The certificates last `days`. */
export async function makePairKeys(serverName: string, clientName: string, days: number): Promise<PairKeys> {
  // Valid from yesterday, in case an edge site's clock is behind.
  const validity = { notBefore: new Date(Date.now() - dayMs), notAfter: new Date(Date.now() + days * dayMs) };
  const [caKeys, serverKeys, clientKeys] = await Promise.all([newKeys(), newKeys(), newKeys()]);
  const ca = await x509.X509CertificateGenerator.createSelfSigned({
    ...validity,
    name: [{ CN: [`slicegate CA ${randomBytes(4).toString("hex")}`] }],
    keys: caKeys,
    signingAlgorithm: algorithm,
    extensions: [
      new x509.BasicConstraintsExtension(true, 0, true),
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.keyCertSign | x509.KeyUsageFlags.cRLSign, true),
    ],
  });
  const issue = async (name: string, keys: CryptoKeyPair, usage: x509.ExtendedKeyUsage): Promise<Identity> => {
    const certificate = await x509.X509CertificateGenerator.create({
      ...validity,
      subject: [{ CN: [name] }],
      issuer: ca.subjectName,
      publicKey: keys.publicKey,
      signingKey: caKeys.privateKey,
      signingAlgorithm: algorithm,
      extensions: [
        new x509.BasicConstraintsExtension(false),
        new x509.KeyUsagesExtension(x509.KeyUsageFlags.digitalSignature | x509.KeyUsageFlags.keyEncipherment),
        new x509.ExtendedKeyUsageExtension([usage]),
      ],
    });
    const privateKey = KeyObject.from(keys.privateKey).export({ type: "pkcs8", format: "pem" });
    return { certificate: `${certificate.toString("pem")}\n`, privateKey: privateKey.toString() };
  };
  return {
    ca: `${ca.toString("pem")}\n`,
    server: await issue(serverName, serverKeys, x509.ExtendedKeyUsage.serverAuth),
    client: await issue(clientName, clientKeys, x509.ExtendedKeyUsage.clientAuth),
    tlsAuthKey: formatStaticKey(randomBytes(staticKeyBytes)),
    dhParameters: dhParameters(),
  };
}
