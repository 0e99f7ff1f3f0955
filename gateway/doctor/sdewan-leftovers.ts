// What SDEWAN's controller leaves in this cluster once it has stopped. The daemon's account may change none of it.
import { dig, digList, digText } from "../../native/parsing/dig.ts";
import { localKinds, sdewanKinds } from "../cluster/local-cluster.ts";
import type { KubeApi } from "../kube/api.ts";
import { kindOf, type KubeObject } from "../kube/objects.ts";
import { findingsOf, listed, type Finding } from "./finding.ts";
import { finalizerRemoval, kubectl, listObjects } from "./listing.ts";

const webhookKind = kindOf("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration");
const webhookService = "sdewan-webhook-service";
/** What comes before it differs by kind, and is not always the kind's name. */
const finalizerSuffix = ".finalizers.sdewan.akraino.org";

function isLiveController({ metadata, status }: KubeObject): boolean {
  return (
    metadata.name.startsWith("sdewan-controller-manager-") &&
    !metadata.deletionTimestamp &&
    !["Succeeded", "Failed"].includes(digText(status, "phase") ?? "")
  );
}

async function deadWebhook(api: KubeApi): Promise<Finding[]> {
  const isControllers = (webhook: unknown): boolean =>
    dig(webhook, "clientConfig", "service", "name") === webhookService;
  const names = ((await listObjects(api, webhookKind)) ?? []).flatMap((one) =>
    digList(one, "webhooks").some(isControllers) ? one.metadata.name : [],
  );
  if (names.length === 0) return [];
  return [
    findingsOf("cluster", "sdewan-webhook").error(
      "SDEWAN's controller does not run, and its webhook is still there, so it refuses each change to an SDEWAN resource.",
      "Delete it:",
      [kubectl(undefined, "delete", webhookKind.plural, ...names)],
    ),
  ];
}

async function heldResources(api: KubeApi): Promise<Finding[]> {
  const held: { name: string; command: string }[] = [];
  // One kind at a time, as each concurrent request needs a connection of its own.
  for (const kind of sdewanKinds) {
    for (const object of (await listObjects(api, kind)) ?? []) {
      const finalizer = object.metadata.finalizers?.find((name) => name.endsWith(finalizerSuffix));
      const name = `${kind.kind}/${object.metadata.name}`;
      if (finalizer) held.push({ name, command: finalizerRemoval(kind, object, finalizer) });
    }
  }
  if (held.length === 0) return [];
  return [
    findingsOf("cluster", "sdewan-finalizers").warning(
      `The finalizers of SDEWAN's controller are on ${listed(held.map(({ name }) => name))}, so a deletion would never finish.`,
      "Take them off:",
      held.map(({ command }) => command),
    ),
  ];
}

/** Reports nothing while the controller runs, as it may serve other CNFs of the cluster. */
export async function sdewanLeftovers(api: KubeApi): Promise<Finding[]> {
  const controllers = await listObjects(api, localKinds.pod, undefined, "control-plane");
  if (!controllers || controllers.some(isLiveController)) return [];
  return [...(await deadWebhook(api)), ...(await heldResources(api))];
}
