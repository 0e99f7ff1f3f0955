import "reflect-metadata";
import { X509Certificate } from "node:crypto";
import { Extension, KeyUsagesExtension } from "@peculiar/x509";
import test from "ava";
import { keyUsagesOf } from "../../gateway/credentials/key-usage.ts";
import {
  cRLSign,
  digitalSignature,
  issue,
  keyAgreement,
  keyEncipherment,
  keyUsageLookalike,
} from "../support/certificates.ts";

async function certificateWith(...extensions: Extension[]): Promise<Buffer> {
  return new X509Certificate((await issue({ name: "site", usage: 0, extensions })).cert).raw;
}

test("a key usage is read from its extension, and not from the same bytes elsewhere", async (t) => {
  const usagesWith = async (...extensions: Extension[]): Promise<string[]> =>
    keyUsagesOf(await certificateWith(...extensions));
  t.deepEqual(await usagesWith(new KeyUsagesExtension(digitalSignature | keyEncipherment)), [
    "digitalSignature",
    "keyEncipherment",
  ]);
  t.deepEqual(await usagesWith(keyUsageLookalike, new KeyUsagesExtension(keyAgreement, true)), ["keyAgreement"]);
  t.deepEqual(await usagesWith(new KeyUsagesExtension(cRLSign)), []);
  t.deepEqual(await usagesWith(keyUsageLookalike), []);
  t.deepEqual(
    await usagesWith(new Extension("2.5.29.15", false, Buffer.from("04020780", "hex"))),
    [],
    "not a bit string",
  );
});

test("a certificate that is cut short has no key usage", async (t) => {
  const whole = await certificateWith(new KeyUsagesExtension(digitalSignature));
  t.deepEqual(
    [...whole.keys()].flatMap((length) => keyUsagesOf(whole.subarray(0, length))),
    [],
  );
});
