import { digText } from "../../native/parsing/dig.ts";
import { optionalKey } from "./credentials.ts";

export interface OwnerReference {
  apiVersion: string;
  kind: string;
  name: string;
  uid: string;
}

/** The pod's ServiceAccount, as its token names it. What it owns outlives the pod and goes with the installation. */
export function accountAsOwner(folder: string): OwnerReference | undefined {
  const [, payload = ""] = optionalKey(folder, "token")?.split(".") ?? [];
  try {
    const claims: unknown = JSON.parse(Buffer.from(payload, "base64url").toString());
    const [name, uid] = ["name", "uid"].map((key) => digText(claims, "kubernetes.io", "serviceaccount", key));
    return name && uid ? { apiVersion: "v1", kind: "ServiceAccount", name, uid } : undefined;
  } catch {
    return undefined;
  }
}
