import { h } from "../lib/dom.js";
import { empty, toFleet } from "../ui/states.js";

export default {
  title: () => "Not found",
  load: async () => undefined,
  render: () => h("div.card", empty("search", "Not found", "The console has no page at this address.", toFleet())),
};
