/**
 * Returns the environment for running a system program. node_modules folders are removed from PATH: npm and npx put
 * them first, and one package has a command that is also called nft.
 */
export function programEnvironment(): NodeJS.ProcessEnv {
  const folders = (process.env.PATH ?? "/usr/sbin:/usr/bin:/sbin:/bin").split(":");
  return { PATH: folders.filter((folder) => !folder.includes("node_modules")).join(":"), LC_ALL: "C" };
}
