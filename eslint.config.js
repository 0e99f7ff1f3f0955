import js from "@eslint/js";
import tseslint from "typescript-eslint";

/** Forbids a folder's files to import from the named top-level folders, but for the listed files. */
function mayNotImport(folder, forbidden, exceptions = []) {
  const unless = exceptions.length > 0 ? `(?!${exceptions.join("|")})` : "";
  const regex = `^(\\.\\./)+${unless}(${[...forbidden, "test"].join("|")})/`;
  const message = "This import runs against the direction in docs/architecture.md.";
  return {
    files: [`${folder}/**/*.ts`],
    rules: { "no-restricted-imports": ["error", { patterns: [{ regex, message }] }] },
  };
}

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
  mayNotImport("native", ["gateway", "cnf", "tc", "deploy"]),
  mayNotImport("native/values", [
    "gateway",
    "cnf",
    "tc",
    "deploy",
    "addon",
    "netlink",
    "nftables",
    "sockets",
    "converge",
  ]),
  mayNotImport("cnf", ["gateway", "tc", "deploy"]),
  mayNotImport("tc", ["gateway", "cnf", "deploy"]),
  mayNotImport("gateway", ["deploy"]),
  {
    files: ["gateway/page/**/*.ts"],
    rules: {
      "no-restricted-imports": [
        "error",
        {
          patterns: [
            {
              regex: "^(node:|\\.\\./(?!status/types))",
              message: "The page runs in a browser, and knows only the status types.",
            },
          ],
        },
      ],
      "no-restricted-globals": ["error", "process", "Buffer"],
    },
  },
  mayNotImport("deploy", ["gateway", "cnf", "tc", "native"], ["gateway/status/types"]),
);
