import { sdewan } from "./offline.ts";

export const sharedKey = "correct horse battery staple";

/** An IpsecSite with a pre-shared key and one connection, `main`. `spec` and `connection` add to it, or replace. */
export function ipsecSite(name, connection, spec = {}, metadata = {}) {
  const whole = {
    remote: "198.18.0.2",
    authentication_method: "psk",
    pre_shared_key: sharedKey,
    connections: [{ name: "main", ...connection }],
    ...spec,
  };
  return sdewan("IpsecSite", name, whole, metadata);
}

export function ipsecProposal(name, encryption_algorithm, hash_algorithm, dh_group) {
  return sdewan("IpsecProposal", name, { encryption_algorithm, hash_algorithm, dh_group });
}
