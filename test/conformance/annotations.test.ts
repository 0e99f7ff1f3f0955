import { readdirSync } from "node:fs";
import { parseAllDocuments } from "yaml";
import { parseDownwardApi } from "../../cnf/annotations/downward-api.ts";
import { siteFrom } from "../support/offline.ts";
import { conformance, upstreamPath, upstreamText } from "../support/upstream.ts";

conformance("a kubelet's file reads as the API has it", (t) => {
  const { value } = parseDownwardApi(upstreamText("kubelet/annotations"), "annotations");
  const own = [...value].filter(([key]) => !key.startsWith("kubernetes.io/config."));
  t.deepEqual(
    Object.fromEntries(own.map(([key, annotation]) => [key, annotation.value])),
    JSON.parse(upstreamText("kubelet/annotations.expected.json")),
  );
});

conformance("each of upstream's pods gets its WANs and LANs", (t) => {
  const resources = readdirSync(upstreamPath("sdewan/networks"))
    .map((name) => upstreamText("sdewan/networks", name))
    .join("\n---\n");
  const found = readdirSync(upstreamPath("sdewan/pods")).map((name) => {
    const text = upstreamText("sdewan/pods", name);
    const written = name.endsWith(".json")
      ? { "k8s.plugin.opnfv.org/nfn-network": text }
      : parseAllDocuments(text)[0].toJS().spec.template.metadata.annotations;
    const annotations = Object.entries(written)
      .map(([key, value]) => `${key}=${JSON.stringify(value)}`)
      .join("\n");
    const {
      multiWan: { wans },
      roles,
      problems,
    } = siteFrom(t, { annotations, resources });
    t.deepEqual(problems, [], name);
    return `${name.slice(0, 3)} ${wans.map(({ device, nextHop }) => `${device}>${nextHop}`)} | ${roles.lans}`;
  });
  t.deepEqual(found, [
    "01- net2>10.10.70.1 | net0",
    "02-  | net1,net2",
    "03- net0>172.30.10.3 | ",
    "04- net3>172.16.44.201 | net2",
    "05- net3>172.16.44.201 | net2",
    "07- net0>10.10.70.1 | ",
    "08-  | net2,net3,net4",
    "e2e net1>10.10.10.1 | net0",
    "ona  | eth1,eth2,eth3",
  ]);
});
