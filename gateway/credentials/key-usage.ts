// A certificate's key usage extension (RFC 5280, section 4.2.1.3). Node exposes only the extended key usage.
import { BitString, Constructed, fromBER, ObjectIdentifier, OctetString, type AsnType } from "asn1js";

/** The first bits of the extension, in order. */
const keyUsages = [
  "digitalSignature",
  "nonRepudiation",
  "keyEncipherment",
  "dataEncipherment",
  "keyAgreement",
] as const;
export type KeyUsage = (typeof keyUsages)[number];

const keyUsageId = "2.5.29.15";
/** `extensions` is the field of TBSCertificate with the context-specific tag [3]. */
const extensionsTag = { tagClass: 3, tagNumber: 3 } as const;

function parse(bytes: Uint8Array): AsnType | undefined {
  const { offset, result } = fromBER(new Uint8Array(bytes), { parseEmbedded: false });
  return offset === bytes.length ? result : undefined;
}

function fieldsOf(value: AsnType | undefined): AsnType[] {
  return value instanceof Constructed ? value.valueBlock.value : [];
}

/** Returns the uses that a certificate in DER allows its key. There are none if the extension is missing or malformed. */
export function keyUsagesOf(certificate: Uint8Array): KeyUsage[] {
  const [toBeSigned] = fieldsOf(parse(certificate));
  const [extensions] = fieldsOf(
    fieldsOf(toBeSigned).find(
      ({ idBlock }) => idBlock.tagClass === extensionsTag.tagClass && idBlock.tagNumber === extensionsTag.tagNumber,
    ),
  );
  // An extension is its id, an optional `critical`, and its value.
  const value = fieldsOf(extensions)
    .map(fieldsOf)
    .find(([id]) => id instanceof ObjectIdentifier && id.getValue() === keyUsageId)
    ?.at(-1);
  const bits = value instanceof OctetString ? parse(value.valueBlock.valueHexView) : undefined;
  const firstByte = bits instanceof BitString ? (bits.valueBlock.valueHexView[0] ?? 0) : 0;
  return keyUsages.filter((_, bit) => firstByte & (0x80 >> bit));
}
