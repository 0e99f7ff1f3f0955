// Each way of joining two sites' apps. `start` resolves to the ids of the processes that carry alpha's end.
import { builtin } from "../../support/builtin.ts";
import { editResources, tunnelsOf } from "../../support/lab.ts";
import { keepOnePort } from "../../support/paths.ts";
import { dialStockServer, secretFiles, startStockClient, startStockServer } from "../../support/stock-openvpn.ts";
import { handTuning } from "../stock-pair.ts";

async function forwardPlainly({ router, alpha, bravo }) {
  for (const { pod, uplinks, addresses } of [alpha, bravo]) {
    await pod.sysctl({ "net/ipv4/ip_forward": 1 });
    await pod.ip(`route replace default via ${uplinks[0].nextHop}`);
    await router?.ip(`route add ${addresses.slice.replace(/1$/, "0/20")} via ${uplinks[0].address}`);
  }
  return [];
}

function startServer(alpha, more) {
  const files = secretFiles(alpha);
  return startStockServer(alpha, { ...files, ovpnConfigFile: files.ovpnConfigFile + more });
}

const stock =
  (more) =>
  async ({ alpha, bravo }) => {
    const { pid } = await startServer(alpha, more);
    const server = { address: alpha.wan("net1").address, port: 11194 };
    await startStockClient(bravo, secretFiles(bravo).ovpnConfigFile + more, server);
    return [pid];
  };

const daemons =
  (flags) =>
  async ({ alpha, bravo }) => {
    for (const site of [alpha, bravo]) await site.start(flags);
    await Promise.all([alpha, bravo].map((site) => site.untilGatewaysUp()));
    return tunnelsOf(alpha.daemon);
  };

async function builtinToStock({ alpha, bravo }) {
  await startServer(alpha, handTuning);
  keepOnePort(bravo);
  editResources(bravo, "WorkerSliceGateway", dialStockServer(alpha));
  await bravo.start(builtin);
  await bravo.untilGatewaysUp();
  return [];
}

export const contenders = {
  builtin: { title: "built in", start: daemons(builtin) },
  mixed: { title: "built in, to tuned stock", start: builtinToStock },
  default: { title: "slicegate on stock", start: daemons([]) },
  upstream: { title: "stock, upstream's settings", start: stock("") },
  tuned: { title: "stock, hand-tuned", start: stock(handTuning) },
  plain: { title: "plain forwarding", start: forwardPlainly },
};
