// Why a tunnel is down. VICI has no event for a failed negotiation, so the reason is taken from charon's log.

/** Each reason's words: what happened, and what to check. They never quote a peer. */
export const faults = {
  "no-answer": "the peer does not answer. Check its address, and that UDP ports 500 and 4500 reach it",
  "authentication-refused":
    "the peer refuses this end's authentication. Compare the key or certificate, and both identifiers",
  "authentication-failed":
    "the peer's authentication fails. Compare the key or the CA, and the dates of its certificate",
  "identity-unknown": "the peer uses other identities. Compare local_identifier and remote_identifier with its own",
  "no-proposal":
    "the two ends agree on no IKE proposal. Compare the resource's crypto_proposal with the peer's. A peer also answers so if it lacks IKEv2, or does not know the address that calls",
  "no-esp-proposal": "the two ends agree on no ESP proposal. Compare the connection's crypto_proposal with the peer's",
  "selectors-refused": "the two ends' subnets do not match. Compare local_subnet and remote_subnet with the peer's",
  "no-virtual-address": "no virtual address is agreed. One end needs local_sourceip, and the other a pool with room",
  "key-unusable": "the private key does not fit the certificate, or the certificate does not name local_identifier",
  "algorithm-missing": "this strongSwan lacks an algorithm of the proposal. Choose another, or install its plugin",
  "install-failed":
    "its SA cannot be installed. The kernel may lack the cipher. In user space, this host needs an address in each local subnet",
  failed: "its handshake fails for an unusual reason. Read the peer's log, or this one with --log-level debug",
  closed: "the peer has ended it. Its log says why",
  "name-unresolved": "the peer's name does not resolve. Check the name and DNS",
  "wan-offline": "its WAN is offline, and no other takes it",
  refused: "its resource is refused, or cannot run on this host. Its problem says why",
  "not-loaded": "strongSwan has not been given it",
  "not-running": "strongSwan is not running",
} as const;

export type Fault = keyof typeof faults;

/** Each is anchored, as the rest of a line may quote what a peer has sent. */
const patterns: [Fault, RegExp][] = [
  ["no-answer", /^(giving up after|retransmit 2 of request with message ID [01]$)/],
  ["authentication-refused", /^received AUTHENTICATION_FAILED notify/],
  ["authentication-failed", /^(tried \d+ shared key|no trusted \S+ public key|constraint check failed: peer not)/],
  ["authentication-failed", /^(constraint requires|signature validation failed)/],
  ["identity-unknown", /^(no matching peer config|no shared key found|constraint check failed: identity|received IDr)/],
  ["no-esp-proposal", /^(received NO_PROPOSAL_CHOSEN notify, no CHILD_SA|no acceptable proposal found)/],
  ["no-proposal", /^(received NO_PROPOSAL_CHOSEN|received proposals unacceptable)/],
  ["selectors-refused", /^(received TS_UNACCEPTABLE|traffic selectors .* unacceptable$|no acceptable traffic sel)/],
  [
    "no-virtual-address",
    /^(received (INTERNAL_ADDRESS_FAILURE|FAILED_CP_REQUIRED)|no virtual IP found|expected a virt)/,
  ],
  ["key-unusable", /^no private key found/],
  ["algorithm-missing", /^([A-Z_]+ \w+ (\(key size \d+\) )?not supported!|configured DH group \w+ not supported)/],
  ["install-failed", /^unable to (install .*IPsec|allocate SPIs)/],
];

export function faultIn(logLine: string): Fault | undefined {
  return patterns.find(([, pattern]) => pattern.test(logLine))?.[0];
}
