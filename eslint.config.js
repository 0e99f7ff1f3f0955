import { readdirSync } from "node:fs";
import { URL } from "node:url";
import js from "@eslint/js";
import tseslint from "typescript-eslint";

/** Each folder may import only from those after it. Folders in one string may not import each other. */
const order = {
  "": ["gateway", "cnf tc", "native"],
  "gateway/": [
    "cli",
    "gather pair",
    "doctor",
    "api",
    "daemon",
    "hub",
    "cluster sidecar history",
    "status",
    "ha",
    "paths peers dns control",
    "site",
    "sources engines ipsec",
    "store",
    "services",
    "slices",
    "settings kube",
    "credentials",
  ],
  "native/": [
    "converge filters channel",
    "nftables sockets",
    "netlink",
    "addon",
    "parsing process timers",
    "net errors collections",
  ],
};

/** The other folders that stand before this one, or beside it. Throws if the order lacks the folder. */
function foldersBefore(parent, folder) {
  const levels = order[parent].map((level) => level.split(" "));
  const index = levels.findIndex((level) => level.includes(folder));
  if (index < 0) throw new Error(`Give ${parent}${folder} its place in the order in eslint.config.js.`);
  return levels
    .slice(0, index + 1)
    .flat()
    .filter((other) => other !== folder);
}

/** Forbids a folder's files to import from the named folders, or from anything but the exceptions in them. */
function mayNotImport(folder, forbidden, exceptions = []) {
  const unless = exceptions.length > 0 ? `(?!${exceptions.join("|")})` : "";
  const regex = `^(\\.\\./)+${unless}(${[...forbidden, "test"].join("|")})/`;
  const message = "This import runs against the order in docs/architecture.md.";
  return {
    files: [`${folder}/**/*.ts`],
    rules: {
      "no-restricted-imports": ["error", { patterns: [{ regex, message }] }],
      // The rule above does not see import().
      "no-restricted-syntax": [
        "error",
        { selector: `ImportExpression[source.value=/${regex.replaceAll("/", "\\u002f")}/]`, message },
        {
          selector: ":matches(:function, ClassBody) CallExpression[callee.name='incremental']",
          message: "Call incremental at the top of a module, where its function can read only its arguments.",
        },
        { selector: "SequenceExpression", message: "Write separate statements." },
      ],
    },
  };
}

function subfolders(parent) {
  const entries = readdirSync(new URL(parent, import.meta.url), { withFileTypes: true });
  return entries.filter((entry) => entry.isDirectory()).map(({ name }) => name);
}

const importOrder = [
  ...["cnf", "tc"].map((top) => mayNotImport(top, ["deploy", ...foldersBefore("", top)])),
  ...["gateway", "native"].flatMap((top) =>
    subfolders(top)
      // The page has a rule of its own below.
      .filter((folder) => !["build", "page"].includes(folder))
      .map((folder) =>
        mayNotImport(`${top}/${folder}`, ["deploy", ...foldersBefore("", top), ...foldersBefore(`${top}/`, folder)]),
      ),
  ),
];

const onlyByPorts =
  "gateway/paths gets time, chance and the kernel only through ports.ts, so that it can be simulated.";

export default tseslint.config(
  { ignores: ["dist", "native/build", ".tools"] },
  js.configs.recommended,
  {
    files: ["{gateway,cnf,tc,native,deploy}/**/*.ts"],
    extends: [tseslint.configs.strictTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      "@typescript-eslint/explicit-function-return-type": ["error", { allowExpressions: true }],
      "@typescript-eslint/restrict-template-expressions": ["error", { allowNumber: true }],
      "@typescript-eslint/no-confusing-void-expression": [
        "error",
        { ignoreArrowShorthand: true, ignoreVoidReturningFunctions: true },
      ],
      "@typescript-eslint/switch-exhaustiveness-check": ["error", { considerDefaultExhaustiveForUnions: true }],
      // The netlink codecs' enums list only well-known values, and take any number.
      "@typescript-eslint/no-unsafe-enum-assignment": "off",
      eqeqeq: "error",
      "max-depth": ["error", 3],
    },
  },
  { files: ["test/**/*.ts"], extends: [tseslint.configs.recommended] },
  ...importOrder,
  {
    files: ["gateway/paths/**/*.ts"],
    rules: {
      "@typescript-eslint/no-restricted-imports": [
        "error",
        {
          patterns: [
            { regex: "^node:(?!util$)|/native/(?!net/|collections/)|/tc/", message: onlyByPorts },
            { regex: "^\\.\\./(engines|store|sources)/", allowTypeImports: true, message: onlyByPorts },
          ],
        },
      ],
      "no-restricted-globals": [
        "error",
        ...["performance", "Date", "setTimeout", "setInterval", "setImmediate", "process", "crypto"].map((name) => ({
          name,
          message: onlyByPorts,
        })),
      ],
      "no-restricted-properties": ["error", { object: "Math", property: "random", message: onlyByPorts }],
    },
  },
  {
    files: ["gateway/page/**/*.ts"],
    rules: {
      "no-restricted-imports": [
        "error",
        {
          patterns: [
            {
              regex: "^(node:|\\.\\./(?!status/(types|site-list)))",
              message: "The page runs in a browser, and knows only the status types and the list of sites.",
            },
          ],
        },
      ],
      "no-restricted-globals": ["error", "process", "Buffer"],
    },
  },
  mayNotImport("deploy", ["gateway", "cnf", "tc", "native"], ["gateway/status/types"]),
);
