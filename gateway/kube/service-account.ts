import { existsSync } from "node:fs";

export const serviceAccountFolder = "/var/run/secrets/kubernetes.io/serviceaccount";

/** Undefined outside a pod, and in one that has no token. */
export function findServiceAccount(): { host: string; port: string; folder: string } | undefined {
  const { KUBERNETES_SERVICE_HOST: host, KUBERNETES_SERVICE_PORT: port = "443" } = process.env;
  return host && existsSync(`${serviceAccountFolder}/token`) ? { host, port, folder: serviceAccountFolder } : undefined;
}
