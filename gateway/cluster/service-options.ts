// What a cloud needs to know of the Services that bring tunnels to this pod.
import { digList } from "../../native/parsing/dig.ts";
import type { KubeObject } from "../kube/objects.ts";

export interface ServiceOptions {
  serviceAnnotations?: Record<string, string>;
  loadBalancerClass?: string;
}

/** Lists the annotations that are ours, so that one which is no longer wanted can be told from another program's. */
const ownKeysAnnotation = "slicegate/annotations";

const aws = "service.beta.kubernetes.io/aws-load-balancer-";
/** Without these, AWS makes a classic load balancer, which has no UDP. The chart's own Service has the same. */
const awsDefaults = {
  [`${aws}type`]: "external",
  [`${aws}nlb-target-type`]: "ip",
  [`${aws}scheme`]: "internet-facing",
};
const awsClasses = ["service.k8s.aws/nlb", "eks.amazonaws.com/nlb"];

/**
 * The annotations to merge into the Service, with null for those to remove. `needsAws` is true for a UDP load balancer
 * on AWS. A load balancer that already works without our defaults does not get them: AWS would replace it, and might
 * make it public.
 */
export function annotationsFor(
  { serviceAnnotations = {}, loadBalancerClass }: ServiceOptions,
  needsAws: boolean,
  existing: KubeObject | undefined,
): Record<string, string | null> {
  const present = existing?.metadata.annotations ?? {};
  const ours = present[ownKeysAnnotation]?.split(",") ?? [];
  const isWorking = digList(existing?.status, "loadBalancer", "ingress").length > 0;
  const isInternal = `${aws}internal` in { ...present, ...serviceAnnotations };
  const isForAws = needsAws && (loadBalancerClass === undefined || awsClasses.includes(loadBalancerClass));
  const defaults = Object.entries(isForAws ? awsDefaults : {})
    .filter(([key]) => ours.includes(key) || !(isWorking || key in present))
    .filter(([key]) => !(isInternal && key === `${aws}scheme`));
  const wanted = { ...Object.fromEntries(defaults), ...serviceAnnotations };
  return {
    ...Object.fromEntries(ours.map((key) => [key, null])),
    ...wanted,
    [ownKeysAnnotation]: Object.keys(wanted).sort().join(",") || null,
  };
}
