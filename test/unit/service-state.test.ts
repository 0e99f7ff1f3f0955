// The files of services in the state directory.
import test from "ava";
import { toNumber } from "../../gateway/services/ranges.ts";
import { stateSaved } from "../../gateway/store/disk.ts";
import { Store } from "../../gateway/store/store.ts";
import { exportWith, http, newCatalog, resolve } from "../support/catalog.ts";
import { folderWith } from "../support/offline.ts";

const storeWith = (t, files) =>
  new Store(
    folderWith(
      t,
      Object.fromEntries(Object.entries(files).map(([name, one]) => [name, JSON.stringify({ format: 1, ...one })])),
    ),
  );

// Every later release must open these as they stand.
const servicesFormat1 = {
  "leases.json": { addresses: { red: { "red/retail/web service": toNumber("10.1.16.9") } }, ports: {} },
  "imports.json": {
    peers: {
      "to-alpha": {
        slice: "red",
        peer: "alpha",
        records: { "alpha/retail/db/0": { service: { ports: [http] }, endpoints: [{ address: "10.1.0.5" }] } },
      },
    },
    hub: { "red/retail/mail": { charlie: { ports: [http], endpoints: [{ address: "10.1.32.5", ports: [8080] }] } } },
  },
  "exports.json": {
    exports: { "retail/web": exportWith(["10.244.1.11"]) },
    clusterIps: { "retail/db-slice": "10.96.0.7" },
    podAddresses: { retail: ["10.244.1.11"] },
    hasObjects: true,
  },
};

test("a state directory from before services opens, with none of them and no slice isolated", (t) => {
  const site = { identity: { cluster: "bravo" }, attachments: {}, objects: {}, nextHops: {}, allocations: {} };
  const store = storeWith(t, { "site.json": site });
  t.deepEqual([store.problems, store.site.value.identity, store.site.value.isolated], [[], site.identity, new Map()]);
  t.deepEqual([store.leases.value.addresses, store.imports.value.hub], [new Map(), new Map()]);
  t.false(store.exports.isRestored, "so the cluster's exports count as unknown, and not as none");
});

test("the files of services open whole, and a new pod's copy has the addresses and the imports", async (t) => {
  const store = storeWith(t, servicesFormat1);
  const files = { "leases.json": store.leases, "imports.json": store.imports, "exports.json": store.exports };
  t.deepEqual(store.problems, []);
  const exported = store.exports.value.exports.get("retail/web");
  t.deepEqual(resolve({ exported }, newCatalog(store.leases.value)).service.placement.leased, ["10.1.16.9"]);
  for (const [name, file] of Object.entries(files)) {
    file.save(file.value);
    t.deepEqual(JSON.parse(file.text), { format: 1, ...servicesFormat1[name] });
  }
  await stateSaved();
  const next = new Store(folderWith(t), store.copy);
  t.deepEqual([next.leases.value, next.imports.value], [store.leases.value, store.imports.value]);
  for (const file of Object.values(files)) file.remove();
});
