import { list } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { keyColumns, keyID, keyRows } from "../ui/keys.js";
import { clusterLink, heading } from "../ui/parts.js";
import { empty } from "../ui/states.js";
import { listCard, textFilter } from "../ui/table.js";

function claim({ cluster }) {
  const warning = { APPROVED: "replaces a key", REVOKED: "was revoked" }[cluster.status];
  return h("span.chips", clusterLink(cluster.name), warning && h("span.chip.warn", warning));
}

export default {
  path: "/pending",
  section: "pending",
  title: () => "Pending keys",
  load: ({ query }) => list("/clusters", query.page, { hasPendingKeys: true, search: query.search?.trim().toLowerCase() }),
  render: (route, page) => [
    heading({ title: "Pending keys", text: "Anyone can offer a key for a name. Approve one only if the operator's log shows the same fingerprint." }),
    listCard(route, { ...page, items: page.items.flatMap(keyRows) }, {
      filters: textFilter(route, "search", "Search by name"),
      columns: [["Cluster", claim], ...keyColumns()], key: keyID, noun: "key",
      whenEmpty: empty("key", "No key is waiting", "When an operator dials in without a join token, its key waits here for an admin."),
    }),
  ],
};
