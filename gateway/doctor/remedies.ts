import { interfaceSubject, type Problem, type ProblemCode } from "../../native/errors/problem.ts";

const mendInput = 'Correct the input at that place, and test it with "slicegate check".';

/** What to do about each kind of problem. The problem's own message adds the names and the place. */
const remedies: Record<ProblemCode, string> = {
  "file-unreadable": "Correct the path in the flag, or let the daemon's user read it.",
  "file-unsettled": "Have the program that writes the file replace it in one step, and only when it has changed.",
  "inputs-awaited": "Mend the file or the API server that the other problems name. The daemon then goes on by itself.",
  "syntax-invalid": mendInput,
  "value-invalid": mendInput,
  "key-unknown": "Correct the key's spelling, or remove it.",
  "limit-exceeded": "Make that input smaller, or share it among several files or daemons.",
  "kind-unsupported": "Remove the resource from the files.",
  "resource-duplicate": "Remove or rename one of the two.",
  "resource-superseded": "Once SDEWAN's controller is stopped and the resource that it names works, delete it.",
  "option-unsupported": "Remove that option, or provide what it asks for in another way.",
  "field-unsupported": "Write the rule without that field.",
  "reference-unknown": "Correct the name, or add what it names.",
  "rule-ineffective": "Change it so that it can match, or remove it.",
  "interface-unknown": "Set wans.<device>.name to the mwan3 interface's name.",
  "purpose-unknown": "Give the resources the sdewanPurpose label of this gateway, or set --purpose.",
  "cluster-unknown": "Set --cluster to the name that this site has in the resources.",
  "cluster-unregistered": "Set --cluster to the name of this cluster's Cluster on the hub, or create one there.",
  "address-unknown": "Set advertise in the settings, or let the daemon's account list nodes.",
  "cluster-mismatch": "Correct --cluster, or mount the Secret that the hub made for this cluster.",
  "operator-running": "Scale the Deployment kubeslice-operator to 0, or correct --cluster if that cluster is another.",
  "tracking-slow": "Set wans.<device>.track.pace to steady.",
  "tracking-next-hop": "Set wans.<device>.track.targets to addresses beyond the provider's router.",
  "target-unresolved": "Correct the target's name, set nameservers, or use an address.",
  "wan-unlisted": "List the device under wans or lans in the settings.",
  "wan-degraded": "Have the provider check that line, or raise the policy's thresholds.",
  "wan-offline": "Check the cable, the modem and the address, and that the WAN's targets answer.",
  "wan-unprobed": "Set wans.<device>.track.targets to addresses that answer.",
  "wan-flapping": "Have the provider check that line, or raise wans.<device>.track.down.",
  "wan-drained": 'When the work on that WAN is done, run "slicegate undrain <device>".',
  "wan-near-budget": "Move traffic off that WAN, or raise wans.<device>.monthlyMegabytes.",
  "wan-over-budget": "Raise wans.<device>.monthlyMegabytes, or wait for the month's end.",
  "gateway-over-budget": "Bring another WAN back, or raise monthlyMegabytes at the end whose WAN has used it up.",
  "policy-without-wan": "Bring one of the policy's WANs back, or give it another member.",
  "no-wan": "Set wans.<device>.nextHop for each uplink.",
  "next-hop-missing": "Set wans.<device>.nextHop, or check the device's DHCP client.",
  "device-missing": "Create the device, or correct its name in the settings or the annotations.",
  "forwarding-refused": "List the device under lans, or set forwardOthers to true or false.",
  "device-closed": "Restore the device's slice or role or, to open it, list it under release in the settings.",
  "release-pending": "Remove the device's slice or WAN, or take the device out of release.",
  "address-differs": "Correct the annotation, or replace the pod so that the CNI gives it that address.",
  "default-route-moved": "Give the WAN its router by wans.<device>.nextHop and not by the CNI, and replace the pod.",
  "conntrack-full": "Raise net.netfilter.nf_conntrack_max on the host, or find who opens the connections.",
  "connections-uncopied":
    "Give both gateways the same conntrack sysctls, with net.netfilter.nf_conntrack_events at 1 or 2.",
  "slice-config-missing": "Add the slice's WorkerSliceConfig for this cluster.",
  "slice-unknown": "Correct the slice's name in the settings, or add its resources.",
  "slice-unattached":
    "Give the pod a device in the slice, or set interface, namespaces, expose or reach for the slice.",
  "isolation-unenforced":
    "Give the daemon this cluster's API, and the right to write NetworkPolicies in the slice's namespaces.",
  "isolation-removed": "Set isolationEnabled again: to true, or to false to open the slice.",
  "namespace-refused": "Give each namespace to one slice, and none whose name starts with kube-.",
  "export-refused": "Correct that export, or delete it.",
  "export-conflict": "Give the Service the same ports and properties at every site that exports it.",
  "import-refused": "Correct the export at its site, or free the name or the address that the import needs.",
  "alias-refused": "List the alias under the slice's aliases, or take it out of the export.",
  "dns-failed": "List only attachments and shared LANs under dns.interfaces, and free the port there.",
  "attachment-conflict": "Set slices.<name>.interface for each slice.",
  "attachment-outside": "Give the device an address in this cluster's part of the slice, or set slices.<name>.via.",
  "allow-removed": "Write allow again, or set allowAll: true.",
  "peer-refuses": "Set transit, exit or share in that peer's settings.",
  "translation-refused": "Give that expose or reach entry an address that fits the slice.",
  "name-unresolved":
    "Correct the name, or check the DNS. For a name outside the cluster, you can also set nameservers.",
  "target-unanswering":
    "Check the port, the app and NetworkPolicies. Without kube-proxy, grant the account what deploy/rbac.yaml lists.",
  "beyond-first-block": "Give the apps addresses in the first /24 of this cluster's part.",
  "server-undialable": "List the reachable cluster first in the slice, or leave the peer out of peers.",
  "peer-unknown": "Correct the name under peers.",
  "subnet-refused":
    "Give the slice a private subnet that overlaps no other network here, and its gateways parts of it.",
  "address-refused": "Give the server an IPv4 address that its peers can dial, outside the slice.",
  "port-refused": "Give the gateway 443, or a free port from 1024 up.",
  "gateway-missing": 'Add a second cluster to the slice, on the hub or with "slicegate pair".',
  "gateway-pending": "Start the server's site, and check that it publishes its addresses and ports.",
  "ipsec-down": "Compare the resource with the peer's configuration, where the message says.",
  "ipsec-narrowed": "Compare local_subnet and remote_subnet with the peer's.",
  "ipsec-failed": "Do what the message says. strongSwan is started again by itself.",
  "gateway-down": "Check that the peer runs, and that the server's ports are open to it.",
  "secret-missing": "Add the gateway's Secret, in the gateway's namespace.",
  "secret-invalid": 'Make the pair\'s Secrets again, on the hub or with "slicegate pair --renew SITE".',
  "secret-type-mismatch":
    'Give both ends the gatewayType that their Secrets are for, or make the Secrets again, on the hub or with "slicegate pair --type TYPE".',
  "directive-refused": "Remove that line from the Secret, and find out who wrote it.",
  "certificate-unfit": "Give the gateway its own Secret, renew it, or set the clock.",
  "certificate-expiring": 'Make the pair\'s Secrets again, on the hub or with "slicegate pair --renew SITE".',
  "old-keys-expiring": "Give the peer its new Secret, or raise keys.keepOldHours.",
  "old-keys-in-use":
    'Give the peer its new Secret. To lock it out instead, run "slicegate pair --renew SITE --revoke".',
  "identity-duplicate":
    'Stop one of the two sites. If its keys were stolen, run "slicegate pair --renew SITE --revoke".',
  "ipsec-limited":
    'Run "modprobe -a esp4 xfrm_interface" on the host and restart the daemon, or change the connection.',
  "ipsec-weak-key": 'Give both ends a new key, such as the output of "openssl rand -base64 32".',
  "ipsec-overlap": "Change the connection's subnets, at both ends.",
  "ha-failed": "Correct the setting ha or its key file, as the message says. Both gateways need the same key.",
  "ha-no-standby": 'Run "slicegate doctor" at the other gateway, and check the links between the two.',
  "ha-split": "Mend the links between the two gateways, or stop one of them.",
  "ha-mismatch": "Give both gateways the same ha.addresses and key, and join both to each network that has one.",
  "path-poor": "Check that WAN's line, modem and MTU, and then the peer's.",
  "multipath-unavailable": "Remove the cause that it names, or set multipath to failover.",
  "metered-refused": "Bring an unmetered WAN back, or change the class's onMetered.",
  "ceiling-per-wan": "Boot Linux 5.17 or later, and load the modules that the problem names.",
  "guarantee-above-ceiling": "Lower bandwidthGuaranteedKbps, or raise bandwidthCeilingKbps.",
  "guarantee-needs-upload": "Set wans.<device>.uploadKbps to what the line carries.",
  "guarantees-scaled":
    "Lower the slices' guarantees, or raise the WAN's uploadKbps or downloadKbps if the line is faster.",
  "adaptive-ineffective":
    "Give the WAN uploadKbps or downloadKbps, and track.targets beyond the modem that are probed often.",
  "download-unshaped": "Load the modules ifb and nft_fwd_netdev on the host, or remove the WAN's downloadKbps.",
  "qdisc-foreign": 'Stop the program that shapes that device, and run "tc qdisc delete dev <device> root".',
  "kernel-refused": "Remove the cause that the kernel names; the host and kernel checks above may show it.",
  "kernel-contested": "Stop the other program, or have it leave slicegate's objects alone.",
  "rule-foreign":
    "Remove that rule, or give it a priority after slicegate's. Or set kernel.firstRulePriority 1,000 below it, and list its table under bypassTables.",
  "api-unreachable": "Check the API server's address, and the way to it from this pod.",
  "api-refused": "Renew the credentials, and grant the account what deploy/rbac.yaml lists.",
  "report-failed": "Grant the account what deploy/rbac.yaml lists, and check the server's admission webhooks.",
  "service-impossible": "Give the pod a service account, and its labels in the Downward API volume.",
  "peer-channel-failed": "See the peer's problems, and let TCP port 5000 through the tunnel.",
  "peer-status-failed": "Stop the program that holds TCP port 5000, or bind it to one address.",
  "state-unusable": "Give --state-dir a writable folder with free space, on a disk that answers.",
  "history-unsaved": "Give --history-dir a writable folder with free space, on a disk that answers.",
  "descriptors-exhausted": "Raise the daemon's limit on open files (LimitNOFILE), or the host's fs.file-max.",
};

/** For causes that their code's remedy does not fit. Each is known by words of its message. */
const remediesByCause: { code: ProblemCode; words: RegExp; remedy: string }[] = [
  {
    code: "rule-ineffective",
    words: /^The fast lane /,
    remedy: "Set that WAN's uploadKbps, give the slice a ceiling, or remove fastLane.",
  },
  {
    code: "ipsec-limited",
    words: /^This host has no address in /,
    remedy:
      "Correct that local_subnet. If it is meant, load the modules esp4 and xfrm_interface, and restart the daemon.",
  },
  {
    code: "ipsec-failed",
    words: /^The tunnel cannot run: /,
    remedy: "Change or remove one of the two resources, as the message says.",
  },
  {
    code: "device-missing",
    words: /It comes with an IPsec tunnel/,
    remedy: "Bring up the IPsec tunnel to that site, or correct the CNFHubSite's hubip or devicepip.",
  },
  {
    code: "address-refused",
    words: /loopback, link-local or multicast address/,
    remedy: "Name a Service or another machine, or correct the name's DNS record.",
  },
  {
    code: "multipath-unavailable",
    words: /needs --engine builtin|does not run the built-in engine/,
    remedy:
      "Run both ends with --engine builtin, or set multipath to failover. Under systemd, put SLICEGATE_ENGINE=builtin in /etc/slicegate/environment, and restart.",
  },
];

/** The problem's remedy, with the device's name if the problem is about one. */
export function remedyFor({ code, object, message }: Problem): string {
  const remedy = remediesByCause.find((one) => one.code === code && one.words.test(message))?.remedy ?? remedies[code];
  const prefix = interfaceSubject("").object;
  return object.startsWith(prefix) ? remedy.replaceAll("<device>", () => object.slice(prefix.length)) : remedy;
}
