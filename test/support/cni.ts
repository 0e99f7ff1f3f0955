/** Runs a network's real CNI plugins on the node, each with the result of the one before, as Multus would. */
export async function addNetwork(node, { pid }, device, { plugins, ...network }) {
  const env = {
    CNI_COMMAND: "ADD",
    CNI_CONTAINERID: `pod${pid}`,
    CNI_NETNS: `/proc/${pid}/ns/net`,
    CNI_IFNAME: device,
    CNI_PATH: "/usr/lib/cni",
  };
  let prevResult;
  for (const plugin of plugins ?? [{}]) {
    const config = { ...network, ...plugin, prevResult };
    const program = node.start([`/usr/lib/cni/${config.type}`], { input: JSON.stringify(config), env });
    prevResult = JSON.parse(await program.succeeds());
  }
}
