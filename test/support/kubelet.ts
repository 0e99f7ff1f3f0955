// A whole cluster of one node in the lab: the control plane, containerd, a kubelet and kube-proxy.
import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, readdirSync, readFileSync, rmdirSync, symlinkSync, writeFileSync } from "node:fs";
import { basename, join, resolve } from "node:path";
import { stringify } from "yaml";
import { until } from "../../deploy/lab/until.ts";
import { toolsEnv } from "./api-server.ts";

export const image = { repository: "localhost/slicegate", tag: "test", pullPolicy: "Never" };
const plugins = "/usr/lib/cni";

/** The folder of each cgroup that this process is in. */
function ownGroups() {
  const mounts = readFileSync("/proc/mounts", "utf8").matchAll(/^\S+ (\S+) (cgroup2?) (\S+)/gm);
  const memberships = [...readFileSync("/proc/self/cgroup", "utf8").matchAll(/^\d+:([^:]*):(.*)$/gm)];
  return [...mounts].map(([, folder, type, options]) => {
    const isOfIt = ([, names]) =>
      type === "cgroup2" ? names === "" : options.split(",").includes(names.split(",")[0]);
    // In version 2 a group with processes, such as ours, can give its children no controllers.
    return type === "cgroup2" && folder === "/sys/fs/cgroup" ? folder : join(folder, memberships.find(isOfIt)[2]);
  });
}

function removeGroup(folder) {
  if (!existsSync(folder)) return true;
  for (const entry of readdirSync(folder, { withFileTypes: true }))
    if (entry.isDirectory()) removeGroup(join(folder, entry.name));
  rmdirSync(folder);
  return true;
}

export function whyNoKubelet() {
  const needs = {
    "namespaces of every kind": "unshare --mount --pid --uts --ipc --cgroup --fork --mount-proc true",
    "writable cgroups":
      ownGroups()
        .map((folder) => `test -w '${folder}'`)
        .join(" && ") || "false",
    overlayfs: "grep -qw overlay /proc/filesystems || modprobe -n overlay",
    "/dev/kmsg": "test -r /dev/kmsg",
  };
  const lacking = Object.keys(needs).filter((need) => {
    try {
      execFileSync("sh", ["-c", needs[need]], { stdio: "ignore", env: toolsEnv });
      return false;
    } catch {
      return true;
    }
  });
  return lacking.length > 0 ? `a kubelet needs ${lacking.join(", ")}` : undefined;
}

/** The build alone uses this machine's network, as package managers must. It yields to the tests that run beside it. */
export async function buildImage(lab) {
  const folder = join(lab.folder, "images");
  mkdirSync(folder);
  await lab.start(["nice", "unshare", "--mount", "bash", "test/support/node/build-image.sh", folder]).succeeds();
  return folder;
}

function writeConfiguration(folder, api, kubeletOptions) {
  const write = (name, text, mode) => writeFileSync(join(folder, name), text, { mode });
  for (const name of ["cni", "plugins", "networks"]) mkdirSync(join(folder, name), { recursive: true });
  for (const name of readdirSync(plugins)) symlinkSync(join(plugins, name), join(folder, "plugins", name));
  const standIn = resolve("test/support/node/second-networks.mjs");
  write("plugins/second-networks", `#!/bin/sh\nexec '${process.execPath}' '${standIn}'\n`, 0o755);
  const chain = [
    { type: "ptp", ipam: { type: "host-local", subnet: "10.244.0.0/24", routes: [{ dst: "0.0.0.0/0" }] } },
    {
      type: "second-networks",
      networks: join(folder, "networks"),
      kubeconfig: join(folder, "kubeconfig"),
      capabilities: { "io.kubernetes.cri.pod-annotations": true },
    },
  ];
  write("cni/lab.conflist", JSON.stringify({ cniVersion: "0.3.1", name: "lab", plugins: chain }));
  write(
    "containerd.toml",
    `version = 2
    disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
    [plugins."io.containerd.grpc.v1.cri"]
    sandbox_image = "localhost/pause:test"
    restrict_oom_score_adj = true
    disable_apparmor = true
    cni = { bin_dir = "${folder}/plugins", conf_dir = "${folder}/cni" }`,
  );
  write("kubeconfig", readFileSync(api.kubeconfig("admin", { token: "admin-token" })));
  write("resolv.conf", "");
  const kubelet = {
    apiVersion: "kubelet.config.k8s.io/v1beta1",
    kind: "KubeletConfiguration",
    cgroupDriver: "cgroupfs",
    failCgroupV1: false,
    failSwapOn: false,
    protectKernelDefaults: true,
    oomScoreAdj: 0,
    makeIPTablesUtilChains: false,
    resolvConf: join(folder, "resolv.conf"),
    authentication: { anonymous: { enabled: true }, webhook: { enabled: false } },
    authorization: { mode: "AlwaysAllow" },
    evictionHard: { "memory.available": "1Mi" },
    syncFrequency: "1s",
    ...kubeletOptions,
  };
  write("kubelet.yaml", stringify(kubelet));
}

export class Cluster {
  /** `host` is linked to the API server, as `api.connect` does it. */
  constructor(api, host) {
    const groups = ownGroups().map((folder) => join(folder, basename(api.lab.folder)));
    Object.assign(this, { api, host, groups, folder: join(api.lab.folder, "node") });
  }

  async start(images, kubeletOptions) {
    const { api, host } = this;
    writeConfiguration(this.folder, api, kubeletOptions);
    const [, address] = /inet ([\d.]+)/.exec(await host.run("ip", "address", "show", "api0"));
    await host.sysctl({ "net/ipv4/ip_forward": 1 });
    await host.nft(
      'table ip node { chain out { type nat hook postrouting priority 110; ip saddr 10.244.0.0/24 oifname != "veth*" masquerade; }; }',
    );
    const common = ["--kubeconfig", join(this.folder, "kubeconfig"), "--leader-elect=false", "--secure-port=0"];
    const controllers =
      "deployment,replicaset,serviceaccount,root-ca-cert-publisher,garbagecollector,endpointslice,disruption";
    api.host.start(
      ["kube-controller-manager", ...common, `--controllers=${controllers}`, `--root-ca-file=${api.folder}/ca.crt`],
      { env: toolsEnv },
    );
    api.host.start(["kube-scheduler", ...common], { env: toolsEnv });
    const node = host.start(["bash", resolve("test/support/node/run.sh"), this.folder, images, ...this.groups], {
      env: { ...toolsEnv, NODE_IP: address },
    });
    const isReady = ({ status }) => status.conditions.some(({ type, status }) => type === "Ready" && status === "True");
    const object = { apiVersion: "v1", kind: "Node", metadata: { name: "node" } };
    await Promise.race([node.succeeds(), api.until("the node", object, isReady, 180_000)]);
    // The controller that would take the new node's taint off is not run.
    await api.patch(object, { spec: { taints: null, podCIDRs: ["10.244.0.0/24"], podCIDR: "10.244.0.0/24" } });
  }

  async close() {
    await this.api.lab.close();
    for (const folder of this.groups) await until("the node's cgroups to empty", () => removeGroup(folder));
  }

  /** What a pod that names this network gets: a CNI configuration. */
  defineNetwork(name, config) {
    writeFileSync(
      join(this.folder, "networks", `${name}.json`),
      JSON.stringify({ cniVersion: "0.3.1", name, ...config }),
    );
  }

  /** Makes a device of the node a network for pods. */
  async bridge(name, device, ipam) {
    await this.host.ip(
      `address flush dev ${device}`,
      `link add ${name} up type bridge`,
      `link set ${device} master ${name}`,
    );
    this.defineNetwork(name, { type: "bridge", bridge: name, ipam });
  }

  logs() {
    return ["kubelet", "kube-proxy"]
      .map((name) => readFileSync(join(this.folder, `${name}.log`), "utf8").slice(-1500))
      .join("\n");
  }

  /** Runs a command as the cluster's admin. */
  run(command, cwd) {
    const env = { ...toolsEnv, KUBECONFIG: join(this.folder, "kubeconfig"), HOME: this.folder };
    return this.api.host.start(command, { env, cwd }).succeeds();
  }

  helm(...args) {
    return this.run(["helm", ...args]);
  }

  /** Starts a pod of the gateway's image, labelled `app=NAME`. By default it answers on port 8080 with its name. */
  async startPod(name, { labels, namespace = "default", ...metadata } = {}, container = {}, spec = {}) {
    const script = `require("net").createServer((socket) => socket.on("error", () => {}).end("${name}")).listen(8080)`;
    const usual = {
      name,
      image: `${image.repository}:${image.tag}`,
      imagePullPolicy: "Never",
      args: ["node", "-e", script],
    };
    const pod = {
      apiVersion: "v1",
      kind: "Pod",
      metadata: { name, namespace, labels: { app: name, ...labels }, ...metadata },
      spec: { containers: [{ ...usual, ...container }], ...spec },
    };
    await this.api.until(
      "its account",
      { ...pod, kind: "ServiceAccount", metadata: { name: "default", namespace } },
      Boolean,
    );
    await this.api.create(pod);
    return this.untilPod(`app=${name}`);
  }

  /** Resolves to the one ready pod that the selector finds, once it satisfies the condition. */
  untilPod(selector, holds = () => true) {
    return until(
      `a ready pod with ${selector}`,
      async () => {
        const { items } = await this.api.call("GET", `/api/v1/pods?labelSelector=${selector}`);
        const [pod] = items;
        const isReady = pod?.status.containerStatuses?.every(({ ready }) => ready) && !pod.metadata.deletionTimestamp;
        if (items.length === 1 && isReady && holds(pod)) return pod;
        throw new Error(JSON.stringify(items.map(({ status }) => status.containerStatuses)));
      },
      90_000,
    );
  }

  exec({ metadata: { name, namespace } }, ...command) {
    return this.api.kubectl("exec", "--quiet", "--namespace", namespace, name, "--", ...command);
  }
}
