// Stock strongSwan, set up by hand as its manual shows: the distribution's settings, swanctl.conf and swanctl.
import { mkdirSync, mkdtempSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { until } from "../../deploy/lab/until.ts";

/** Whether a lab's host can do ESP in the kernel. */
export async function kernelHasEsp(host) {
  const state = "src 192.0.2.1 dst 192.0.2.2 proto esp spi 0x1000";
  const cipher = `aead 'rfc4106(gcm(aes))' 0x${"01".repeat(20)} 128`;
  const script = `ip xfrm state add ${state} ${cipher} && ip xfrm state delete ${state}`;
  return (await host.start(["sh", "-c", script]).ended) === 0;
}

/** Writes nested objects in the syntax of strongswan.conf and swanctl.conf. */
function settingsText(section) {
  return Object.entries(section)
    .filter(([, value]) => value !== undefined)
    .map(([key, value]) => (typeof value === "object" ? `${key} {\n${settingsText(value)}}\n` : `${key} = ${value}\n`))
    .join("");
}

/** A host on the lab's internet at `198.18.INDEX.2`, with a LAN `172.20.INDEX.0/24` and one host on that. */
export async function buildPeer(internet, name, index = 0) {
  const { lab } = internet;
  const [host, lan] = await Promise.all([lab.host(name), lab.host(`${name}-lan`)]);
  const [outer, inner] = [`198.18.${index}`, `172.20.${index}`];
  await Promise.all([
    lab.link(
      { host, device: "eth0", addresses: [`${outer}.2/24`], via: `${outer}.1` },
      { host: internet, device: name, addresses: [`${outer}.1/24`] },
    ),
    lab.link(
      { host, device: "eth1", addresses: [`${inner}.1/24`] },
      { host: lan, device: "eth0", addresses: [`${inner}.10/24`], via: `${inner}.1` },
    ),
    host.sysctl({ "net/ipv4/ip_forward": 1 }),
  ]);
  return { host, address: `${outer}.2`, subnet: `${inner}.0/24`, lan: { host: lan, address: `${inner}.10` } };
}

export class StockStrongswan {
  private constructor(
    readonly host,
    readonly charon,
    private readonly folder,
  ) {}

  /** Starts charon with nothing loaded. It uses kernel-libipsec only if the kernel has no ESP. */
  static async start(host, settings = {}) {
    const folder = mkdtempSync(join(host.lab.folder, "swan-"));
    const socket = `unix://${join(folder, "vici")}`;
    const isUserSpace = !(await kernelHasEsp(host));
    // These would write to the machine's own files, or open sockets there.
    const unwanted = [
      "resolve",
      "stroke",
      "updown",
      "lookip",
      "error-notify",
      "led",
      "bypass-lan",
      "connmark",
      "forecast",
      "farp",
      "dhcp",
      "ha",
    ];
    const plugins = {
      ...Object.fromEntries(unwanted.map((name) => [name, { load: "no" }])),
      "kernel-libipsec": { load: isUserSpace ? "yes" : "no" },
      vici: { socket },
    };
    const charon = {
      load_modular: "yes",
      journal: { default: -1 },
      filelog: { stderr: { default: 1, ike_name: "yes" } },
      ...settings,
    };
    const file = join(folder, "strongswan.conf");
    const stock = "charon {\nplugins {\ninclude /etc/strongswan.d/charon/*.conf\n}\n}\n";
    const swanctl = { load: "random pem pkcs1 pkcs8 x509 openssl", socket };
    writeFileSync(
      file,
      stock + settingsText({ charon: { ...charon, plugins }, "charon-systemd": { journal: charon.journal }, swanctl }),
    );
    const program = host.start(["charon-systemd"], { env: { STRONGSWAN_CONF: file } });
    await program.prints(/spawning \d+ worker threads/);
    return new StockStrongswan(host, program, folder);
  }

  swanctl(...args) {
    const env = { STRONGSWAN_CONF: join(this.folder, "strongswan.conf"), SWANCTL_DIR: this.folder };
    return this.host.start(["swanctl", ...args], { env }).succeeds();
  }

  /**
   * Replaces all that is loaded. `configuration` is swanctl.conf as an object, and `files` are by their path in
   * swanctl's folder, such as `x509ca/ca.pem`.
   */
  async load(configuration, files = {}) {
    for (const name of ["x509", "x509ca", "private"]) mkdirSync(join(this.folder, name), { recursive: true });
    for (const [path, text] of Object.entries(files)) writeFileSync(join(this.folder, path), text);
    writeFileSync(join(this.folder, "swanctl.conf"), settingsText(configuration));
    await this.swanctl("--load-all", "--clear", "--noprompt");
  }

  /** Dials, and says whether the child SA has come up. */
  initiate(child) {
    return this.swanctl("--initiate", "--child", child, "--timeout", "20").then(
      () => true,
      () => false,
    );
  }

  /** The established IKE SAs, each with its installed child SAs. */
  async sas() {
    const blocks = (await this.swanctl("--list-sas")).split(/^(?=\S)/m).filter((text) => text.includes("ESTABLISHED"));
    return blocks.map((text) => ({
      name: /^[^:]+/.exec(text)[0],
      id: Number(/#(\d+)/.exec(text)[1]),
      peer: /remote '.*' @ ([^[]+)/.exec(text)[1],
      children: [...text.matchAll(/^ {2}(\S+): #(\d+), reqid \d+, INSTALLED/gm)].map(([, name, id]) => ({
        name,
        id: Number(id),
      })),
    }));
  }

  untilSas(what, holds) {
    return until(`stock strongSwan to have ${what}`, async () => {
      const sas = await this.sas();
      if (holds(sas)) return sas;
      throw new Error(`it has ${JSON.stringify(sas)}, and its log ends:\n${this.charon.output.slice(-3000)}`);
    });
  }
}
