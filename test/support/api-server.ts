// A real etcd and kube-apiserver, with RBAC on, in a namespace of the lab.
import { once } from "node:events";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { request } from "node:https";
import { join, resolve } from "node:path";
import { text } from "node:stream/consumers";
import { stringify } from "yaml";
import { until } from "../../deploy/lab/until.ts";
import { kindOf, pathOf } from "../../gateway/kube/objects.ts";

/** These Go programs live for a minute, and by default would spend much of it on collecting garbage. */
export const toolsEnv = { PATH: `/usr/sbin:${process.env.PATH}:${resolve(".tools/bin")}`, GOGC: "400" };
export const address = "172.31.255.1";
const clusterWide = [
  "CustomResourceDefinition",
  "Namespace",
  "Node",
  "ClusterRole",
  "ClusterRoleBinding",
  "MutatingWebhookConfiguration",
  "ValidatingWebhookConfiguration",
];

export class ApiServer {
  links = 0;

  /** `forPods` is for a server that has a node. */
  static async start(lab, { forPods = false, name = "api" } = {}) {
    const api = new ApiServer();
    const host = await lab.host(name);
    const folder = join(lab.folder, name);
    Object.assign(api, { lab, host, folder, forPods });
    mkdirSync(folder);
    await host.ip(`address add ${address}/32 dev lo`);
    const issue = (name, subject, ...more) =>
      `openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout ${name}.key -out ${name}.crt -subj /CN=${subject} ${more.join(" ")}`;
    const leaf = "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE";
    const script = [
      issue("ca", "lab"),
      issue("server", "api", leaf, `-addext subjectAltName=IP:${address},IP:10.96.0.1,DNS:hub.test`),
      issue("worker", "worker", leaf),
    ];
    await host.start(["sh", "-ec", script.join("\n")], { cwd: folder }).succeeds();
    writeFileSync(
      join(folder, "tokens"),
      [
        "admin-token,admin,1,system:masters",
        "worker-token,worker,2",
        "second-token,worker,2",
        "local-token,local,3",
      ].join("\n"),
    );
    writeFileSync(
      join(folder, "audit.yaml"),
      stringify({
        apiVersion: "audit.k8s.io/v1",
        kind: "Policy",
        omitStages: ["RequestReceived"],
        rules: [{ level: "Metadata", users: ["worker", "local", "system:serviceaccount:default:edge-slicegate"] }],
      }),
    );
    // As on GKE, a pod of a system class needs a quota that covers the class.
    const matchScopes = [{ scopeName: "PriorityClass", operator: "In", values: ["system-cluster-critical"] }];
    const apiVersion = "apiserver.config.k8s.io/v1";
    const limitedResources = [{ resource: "pods", matchScopes }];
    const configuration = { apiVersion, kind: "ResourceQuotaConfiguration", limitedResources };
    writeFileSync(
      join(folder, "admission.yaml"),
      stringify({ apiVersion, kind: "AdmissionConfiguration", plugins: [{ name: "ResourceQuota", configuration }] }),
    );
    host.start(["etcd", "--data-dir", join(folder, "etcd"), "--unsafe-no-fsync", "--log-level", "error"], {
      env: toolsEnv,
    });
    // The test reaches the server through a socket file, and so needs no link to its namespace.
    host.start(["socat", `UNIX-LISTEN:${join(folder, "socket")},fork,backlog=64`, "TCP:127.0.0.1:6443,nodelay"]);
    await api.launch();
    return api;
  }

  async launch() {
    const flags = {
      "etcd-servers": "http://127.0.0.1:2379",
      "advertise-address": address,
      "tls-cert-file": "server.crt",
      "tls-private-key-file": "server.key",
      "client-ca-file": "ca.crt",
      "token-auth-file": "tokens",
      "authorization-mode": "RBAC",
      "service-account-issuer": "lab",
      "service-account-key-file": "server.crt",
      "service-account-signing-key-file": "server.key",
      "service-cluster-ip-range": "10.96.0.0/16",
      "allow-privileged": true,
      ...(this.forPods
        ? { "kubelet-preferred-address-types": "InternalIP" }
        : { "disable-admission-plugins": "ServiceAccount" }),
      "admission-control-config-file": "admission.yaml",
      "audit-policy-file": "audit.yaml",
      "audit-log-path": "audit.log",
      "audit-log-mode": "blocking",
    };
    this.server = this.host.start(
      ["kube-apiserver", ...Object.entries(flags).map(([flag, value]) => `--${flag}=${value}`)],
      { cwd: this.folder, env: toolsEnv },
    );
    await until("the API server", () => this.call("GET", "/readyz"), 120_000).catch((error) =>
      Promise.reject(new Error(`${error}\n${this.server.output.slice(-2000)}`)),
    );
  }

  async call(method, path, body, token = "admin-token") {
    const headers = {
      authorization: `Bearer ${token}`,
      "content-type": method === "PATCH" ? "application/merge-patch+json" : "application/json",
    };
    const sent = request({
      socketPath: join(this.folder, "socket"),
      host: address,
      ca: this.file("ca.crt"),
      method,
      path,
      headers,
    });
    const [response] = await once(sent.end(body && JSON.stringify(body)), "response");
    const answer = await text(response);
    if (response.statusCode >= 300) throw new Error(`${method} ${path}: ${answer}`);
    return answer.startsWith("{") ? JSON.parse(answer) : answer;
  }

  file(name) {
    return readFileSync(join(this.folder, name), "utf8");
  }

  path({ apiVersion, kind, metadata }, named = true) {
    return pathOf(
      kindOf(apiVersion, kind),
      clusterWide.includes(kind) ? undefined : metadata.namespace,
      named ? metadata.name : undefined,
    );
  }

  /** A status is written as well, where the object has one. */
  async create(...objects) {
    for (const { status, ...object } of objects) {
      await this.call("POST", this.path(object, false), object);
      if (object.kind === "CustomResourceDefinition")
        await until("the CRD", () =>
          this.call("GET", `/apis/${object.spec.group}/${object.spec.versions[0].name}/${object.spec.names.plural}`),
        );
      else if (status) await this.patch(object, { status }, "/status");
    }
  }

  get(object) {
    return this.call("GET", this.path(object));
  }

  patch(object, body, part = "") {
    return this.call("PATCH", this.path(object) + part, body);
  }

  delete(object) {
    return this.call("DELETE", `${this.path(object)}?gracePeriodSeconds=0`);
  }

  /** Resolves to the object once it satisfies the condition. */
  until(what, object, holds, deadlineMs) {
    return until(
      what,
      async () => {
        const found = await this.get(object);
        if (holds(found)) return found;
        throw new Error(JSON.stringify({ ...found, metadata: { ...found.metadata, managedFields: undefined } }));
      },
      deadlineMs,
    );
  }

  /** What the daemons have asked for, from the server's own audit log. */
  requests() {
    return this.file("audit.log")
      .split("\n")
      .slice(0, -1)
      .map((line) => JSON.parse(line));
  }

  /** Gives a pod a link of its own to the server. */
  async connect({ pod }) {
    const net = `172.31.${this.links++}`;
    await this.lab.link(
      { host: pod, device: "api0", addresses: [`${net}.2/30`] },
      { host: this.host, device: `pod${this.links}`, addresses: [`${net}.1/30`] },
    );
    await pod.ip(`route add ${address} via ${net}.1`);
  }

  /** Puts the server on the lab's internet, as hub.test at that address. Resolves to credentials that name it so. */
  async publish(internet, publicAddress, namespace) {
    await this.lab.link(
      { host: internet, device: "hub0", addresses: ["172.31.254.2/30"] },
      { host: this.host, device: "public", addresses: ["172.31.254.1/30", `${publicAddress}/32`] },
    );
    await Promise.all([
      internet.ip(`route add ${publicAddress} via 172.31.254.1`),
      this.host.ip("route add default via 172.31.254.2"),
    ]);
    const folder = this.credentials("public", namespace);
    writeFileSync(join(folder, "endpoint"), "https://hub.test:6443");
    return folder;
  }

  kubeconfig(name, user, namespace) {
    const cluster = { server: `https://${address}:6443`, "certificate-authority": join(this.folder, "ca.crt") };
    const config = {
      clusters: [{ name: "c", cluster }],
      users: [{ name: "u", user }],
      contexts: [{ name: "x", context: { cluster: "c", user: "u", namespace } }],
      "current-context": "x",
    };
    writeFileSync(join(this.folder, name), stringify({ apiVersion: "v1", kind: "Config", ...config }));
    return join(this.folder, name);
  }

  /** As a hosted control plane issues one. */
  certificateKubeconfig(namespace) {
    return this.kubeconfig(
      "by-certificate",
      { "client-certificate-data": btoa(this.file("worker.crt")), "client-key-data": btoa(this.file("worker.key")) },
      namespace,
    );
  }

  /** A mounted kubeslice-hub Secret. */
  credentials(name, namespace, token = "worker-token") {
    const folder = join(this.folder, name);
    mkdirSync(folder, { recursive: true });
    for (const [key, value] of Object.entries({
      namespace,
      token,
      endpoint: `https://${address}:6443\n`,
      "ca.crt": this.file("ca.crt"),
    }))
      writeFileSync(join(folder, key), value);
    return folder;
  }

  /** Starts a program that prints a line for each version of the objects, by a JSONPath template. */
  watch(objects, template, namespace = "default") {
    return this.startKubectl(
      "get",
      objects,
      "--namespace",
      namespace,
      "--watch",
      `--output=jsonpath=${template}{"\\n"}`,
    );
  }

  startKubectl(...args) {
    const kubeconfig = this.kubeconfig("admin", { token: "admin-token" });
    return this.host.start(["kubectl", "--kubeconfig", kubeconfig, "--cache-dir", this.folder, ...args], {
      env: toolsEnv,
    });
  }

  kubectl(...args) {
    return this.startKubectl(...args).succeeds();
  }
}
