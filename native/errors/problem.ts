export type Severity = "error" | "warning";

/** Every problem's code and usual severity. A code never changes its meaning; docs/problems.md explains each. */
export const problemCodes = {
  "file-unreadable": "error",
  "inputs-awaited": "error",
  "syntax-invalid": "error",
  "value-invalid": "error",
  "key-unknown": "error",
  "limit-exceeded": "error",
  "kind-unsupported": "warning",
  "resource-duplicate": "error",
  "resource-superseded": "warning",
  "option-unsupported": "warning",
  "field-unsupported": "error",
  "reference-unknown": "error",
  "interface-unknown": "warning",
  "purpose-unknown": "warning",
  "tracking-slow": "warning",
  "target-unresolved": "warning",
  "wan-unlisted": "warning",
  "wan-degraded": "warning",
  "cluster-unknown": "warning",
  "cluster-unregistered": "error",
  "cluster-mismatch": "error",
  "address-unknown": "error",
  "operator-running": "error",
  "device-missing": "warning",
  "address-differs": "warning",
  "default-route-moved": "warning",
  "no-wan": "warning",
  "next-hop-missing": "warning",
  "tracking-next-hop": "warning",
  "wan-offline": "warning",
  "wan-unprobed": "warning",
  "wan-flapping": "warning",
  "wan-drained": "warning",
  "wan-near-budget": "warning",
  "wan-over-budget": "warning",
  "gateway-over-budget": "error",
  "policy-without-wan": "error",
  "slice-config-missing": "warning",
  "slice-unknown": "warning",
  "slice-unattached": "warning",
  "gateway-missing": "warning",
  "attachment-outside": "warning",
  "isolation-unenforced": "warning",
  "isolation-removed": "warning",
  "namespace-refused": "error",
  "export-refused": "warning",
  "export-conflict": "warning",
  "import-refused": "warning",
  "alias-refused": "warning",
  "dns-failed": "error",
  "rule-ineffective": "warning",
  "conntrack-full": "warning",
  "connections-uncopied": "warning",
  "forwarding-refused": "warning",
  "device-closed": "warning",
  "release-pending": "warning",
  "allow-removed": "warning",
  "peer-refuses": "warning",
  "translation-refused": "error",
  "name-unresolved": "warning",
  "target-unanswering": "warning",
  "beyond-first-block": "warning",
  "server-undialable": "error",
  "peer-unknown": "warning",
  "attachment-conflict": "error",
  "subnet-refused": "error",
  "address-refused": "error",
  "port-refused": "error",
  "gateway-pending": "warning",
  "gateway-down": "warning",
  "ipsec-down": "warning",
  "ipsec-failed": "error",
  "ipsec-narrowed": "warning",
  "secret-missing": "error",
  "secret-invalid": "error",
  "secret-type-mismatch": "error",
  "directive-refused": "error",
  "certificate-unfit": "error",
  "certificate-expiring": "warning",
  "old-keys-expiring": "warning",
  "old-keys-in-use": "warning",
  "identity-duplicate": "error",
  "ipsec-limited": "error",
  "ipsec-overlap": "warning",
  "ipsec-weak-key": "warning",
  "ha-failed": "error",
  "ha-no-standby": "warning",
  "ha-split": "error",
  "ha-mismatch": "warning",
  "path-poor": "warning",
  "multipath-unavailable": "warning",
  "metered-refused": "warning",
  "ceiling-per-wan": "warning",
  "guarantee-above-ceiling": "error",
  "guarantee-needs-upload": "warning",
  "guarantees-scaled": "warning",
  "adaptive-ineffective": "warning",
  "download-unshaped": "warning",
  "qdisc-foreign": "warning",
  "kernel-refused": "error",
  "kernel-contested": "error",
  "rule-foreign": "error",
  "api-unreachable": "warning",
  "api-refused": "error",
  "report-failed": "warning",
  "service-impossible": "error",
  "peer-status-failed": "warning",
  "peer-channel-failed": "warning",
  "state-unusable": "warning",
  "history-unsaved": "warning",
  "file-unsettled": "warning",
  "descriptors-exhausted": "error",
} as const satisfies Record<string, Severity>;

export type ProblemCode = keyof typeof problemCodes;

/** What a problem is about. */
export interface Subject {
  /** `Kind/name`, such as `WorkerSliceGateway/red-alpha-bravo` or `Interface/net1`. */
  object: string;
  namespace?: string;
}

export interface Problem extends Subject {
  code: ProblemCode;
  severity: Severity;
  message: string;
}

/** Makes a problem, by default with its code's usual severity. Control characters in its texts become spaces. */
export function problem(
  code: ProblemCode,
  { object, namespace }: Subject,
  message: string,
  severity: Severity = problemCodes[code],
): Problem {
  // Messages quote users' text and end up on terminals, where a control character would be a command.
  const printable = (text: string): string => text.replace(/\p{Cc}/gu, " ");
  return {
    code,
    severity,
    object: printable(object),
    ...(namespace ? { namespace: printable(namespace) } : {}),
    message: printable(message),
  };
}

export function interfaceSubject(device: string): Subject {
  return { object: `Interface/${device}` };
}

export function hasErrors(problems: readonly Problem[]): boolean {
  return problems.some(({ severity }) => severity === "error");
}

/** The result of reading one input. If there is no value, the input is refused and the problems say why. */
export interface Outcome<Value> {
  value?: Value;
  problems: Problem[];
}

export function refusal(...problems: Problem[]): Outcome<never> {
  return { problems };
}
