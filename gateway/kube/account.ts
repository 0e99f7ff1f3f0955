import { dig, digText } from "../../native/parsing/dig.ts";
import { optionalKey } from "./credentials.ts";

export interface OwnerReference {
  apiVersion: string;
  kind: string;
  name: string;
  uid: string;
}

/**
 * An owner reference to the pod's ServiceAccount, read from the token in `folder`. Undefined if the token names none.
 * An object with this owner outlives the pod, and is deleted with the installation.
 */
export function accountAsOwner(folder: string): OwnerReference | undefined {
  const [, payload = ""] = optionalKey(folder, "token")?.split(".") ?? [];
  try {
    const claims: unknown = JSON.parse(Buffer.from(payload, "base64url").toString());
    const account = dig(claims, "kubernetes.io", "serviceaccount");
    const name = digText(account, "name");
    const uid = digText(account, "uid");
    return name && uid ? { apiVersion: "v1", kind: "ServiceAccount", name, uid } : undefined;
  } catch {
    return undefined;
  }
}
