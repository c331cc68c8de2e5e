// The table of pending keys, for the whole fleet or for one cluster.

import { h } from "../lib/dom.js";
import { mayAct } from "../lib/session.js";
import { approveButton, rejectButton } from "./actions.js";
import { ago, fingerprint } from "./parts.js";

export const keyRows = (cluster) => (cluster.pendingKeys ?? []).map((key) => ({ cluster, ...key }));

export const keyID = (row) => `${row.cluster.name} ${row.fingerprint}`;

export const keyColumns = () => [
  ["Fingerprint (SHA-256)", (row) => fingerprint(row.fingerprint)],
  ["First offered", (row) => ago(row.firstSeenAt), "tight"],
  ["Last offered", (row) => ago(row.lastSeenAt), "tight"],
  mayAct() && ["Decision", (row) => h("div.buttons", rejectButton(row.cluster, row.fingerprint), approveButton(row.cluster, row.fingerprint)), "tight end"],
];
