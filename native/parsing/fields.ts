// Schemas for the values that several inputs share. Each error text completes the sentence "expected …".
import * as z from "zod";
import { familyOf, hostOf, networkOf, parseAddress, parsePrefix, type Address, type Prefix } from "../net/address.ts";
import { isTunnelDeviceName, loopback, parseDeviceName, type DeviceName } from "../net/device-name.ts";
import { grouped } from "./extent.ts";

// By default zod compiles each object schema to code at its first use. Most of ours parse only a few values, so that
// costs more than it saves. The option is read when a schema is made, so it is set here, before them.
z.config({ jitless: true });

/** A schema for a string that `parse` converts. If that returns undefined, the error text is `expected`. */
export function parsedText<Value>(expected: string, parse: (text: string) => Value | undefined): z.ZodType<Value> {
  return z.string({ error: expected }).transform((text, context) => {
    const value = parse(text);
    if (value !== undefined) return value;
    context.issues.push({ code: "custom", message: expected, input: text });
    return z.NEVER;
  });
}

export function wholeNumber(least: number, most: number): z.ZodNumber {
  const error = `a whole number from ${least} to ${most}`;
  return z.number({ error }).refine((value) => Number.isInteger(value) && value >= least && value <= most, { error });
}

/** A check on the number of entries in a list or a mapping. Too many are reported as `limit-exceeded`. */
export function atMost(most: number, what: string): z.core.$ZodCheck<object> {
  const error = `at most ${grouped(most)} ${what}`;
  return z.refine<object>((items) => Object.keys(items).length <= most, { error, params: { isLimit: true } });
}

export const port = wholeNumber(1, 65535);

/** Up to 100 Gbit/s. */
export const rateKbps = wholeNumber(0, 100_000_000);

export const address: z.ZodType<Address> = parsedText("an IP address such as 192.0.2.1", parseAddress);

export const ipv4Address: z.ZodType<Address> = parsedText("an IPv4 address such as 192.0.2.1", (text) => {
  const parsed = parseAddress(text);
  return parsed && familyOf(parsed) === 4 ? parsed : undefined;
});

/** An address whose `/length`, if it has one, does not matter. */
export const hostAddress: z.ZodType<Address> = parsedText("an IP address such as 192.0.2.1", (text) => {
  const parsed = parseAddress(text) ?? parsePrefix(text);
  return parsed && hostOf(parsed);
});

export const prefix: z.ZodType<Prefix> = parsedText("an address and length such as 192.0.2.0/24", parsePrefix);

export const ipv4Subnet: z.ZodType<Prefix> = parsedText(
  "an IPv4 subnet such as 10.1.16.0/20, host bits zero",
  (text) => {
    const parsed = parsePrefix(text);
    return parsed && familyOf(parsed) === 4 && networkOf(parsed) === parsed ? parsed : undefined;
  },
);

export const deviceName: z.ZodType<DeviceName> = parsedText(
  "a device name such as net1 (up to 15 letters, digits or _.+-; not lo or slg<number>)",
  (text) => (text === loopback || isTunnelDeviceName(text) ? undefined : parseDeviceName(text)),
);

/** Such a name needs no escaping in a file path, a certificate or an OpenVPN file. */
export const objectName: z.ZodType<string> = parsedText(
  "a Kubernetes name (lower-case letters, digits, - and .)",
  (text) => (/^[a-z\d]([a-z\d.-]{0,251}[a-z\d])?$/.test(text) ? text : undefined),
);

export function isDnsLabel(text: string): boolean {
  return /^[a-z\d]([a-z\d-]{0,61}[a-z\d])?$/.test(text);
}

export function isLabelValue(text: string): boolean {
  return /^([A-Za-z\d]([\w.-]{0,61}[A-Za-z\d])?)?$/.test(text);
}

/** Whether Kubernetes takes the text as a label's key: a name, after an optional domain and a slash. */
export function isQualifiedName(text: string): boolean {
  const [name = "", domain, more] = text.split("/").reverse();
  return (
    name !== "" && isLabelValue(name) && more === undefined && (domain === undefined || parseDnsName(domain) === domain)
  );
}

/** The name of a namespace, a Service or a pod's host. */
export const dnsLabel: z.ZodType<string> = parsedText("a name of up to 63 lower-case letters, digits and -", (text) =>
  isDnsLabel(text) ? text : undefined,
);

/** Returns the name in lower case and without a final dot, or undefined if it is no host name. */
export function parseDnsName(text: string): string | undefined {
  const name = text.toLowerCase().replace(/\.$/, "");
  return name.length <= 253 && name.split(".").every(isDnsLabel) ? name : undefined;
}

export const dnsName: z.ZodType<string> = parsedText("a DNS name such as db.example.internal", parseDnsName);

/** A known key that has no bearing on the gateway. */
export const unused = z.unknown().optional();
