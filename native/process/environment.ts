/**
 * The environment for a system program. Under npm and npx, PATH starts with packages' own commands, and one of those
 * is also called nft.
 */
export function programEnvironment(): NodeJS.ProcessEnv {
  const folders = (process.env.PATH ?? "/usr/sbin:/usr/bin:/sbin:/bin").split(":");
  return { PATH: folders.filter((folder) => !folder.includes("node_modules")).join(":"), LC_ALL: "C" };
}
