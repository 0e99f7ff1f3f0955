// Certificates for tests, with any fault.
import "reflect-metadata";
import { KeyObject } from "node:crypto";
import * as x509 from "@peculiar/x509";

const algorithm = { name: "ECDSA", namedCurve: "P-256", hash: "SHA-256" };
const daysFromNow = (days: number): Date => new Date(Date.now() + days * 86_400_000);
export const { serverAuth, clientAuth } = x509.ExtendedKeyUsage;
export const { digitalSignature, keyEncipherment, keyAgreement, keyCertSign, cRLSign } = x509.KeyUsageFlags;

/** A private extension whose value is the bytes of a whole key usage extension, for `digitalSignature`. */
export const keyUsageLookalike = new x509.Extension(
  "1.3.6.1.4.1.32473.1",
  false,
  Buffer.from("300b0603551d0f040403020780", "hex"),
);

export interface Issued {
  name: string;
  keys: CryptoKeyPair;
  /** In PEM, like `cert`. */
  key: string;
  cert: string;
}

interface Request {
  name: string;
  /** With none, it is a CA. */
  issuer?: Issued;
  /** It is a CA although it has an issuer. */
  isIntermediate?: boolean;
  purpose?: x509.ExtendedKeyUsage;
  /** With 0, it has no such extension. */
  usage?: number;
  days?: number;
  extensions?: x509.Extension[];
}

export async function issue(request: Request): Promise<Issued> {
  const {
    name,
    issuer,
    purpose,
    isIntermediate = false,
    usage = issuer && !isIntermediate ? digitalSignature : keyCertSign,
    days = 30,
    extensions = [],
  } = request;
  const keys = await crypto.subtle.generateKey(algorithm, true, ["sign", "verify"]);
  const certificate = await x509.X509CertificateGenerator.create({
    subject: `CN=${name}`,
    issuer: `CN=${issuer?.name ?? name}`,
    notBefore: daysFromNow(-9),
    notAfter: daysFromNow(days),
    publicKey: keys.publicKey,
    signingKey: (issuer?.keys ?? keys).privateKey,
    signingAlgorithm: algorithm,
    extensions: [
      new x509.BasicConstraintsExtension(!issuer || isIntermediate),
      ...extensions,
      ...(usage ? [new x509.KeyUsagesExtension(usage)] : []),
      ...(purpose ? [new x509.ExtendedKeyUsageExtension([purpose])] : []),
    ],
  });
  const key = KeyObject.from(keys.privateKey).export({ type: "pkcs8", format: "pem" }).toString();
  return { name, keys, key, cert: `${certificate.toString("pem")}\n` };
}
