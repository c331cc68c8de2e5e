import { h } from "../lib/dom.js";
import { count, sentence } from "../lib/format.js";
import { href, hrefWith, setFilters } from "../lib/route.js";
import { icon } from "./icons.js";
import { empty } from "./states.js";

/** Columns are [title, cell(item), class]. On a narrow screen each row stacks, with the titles beside its values. */
export function table(columns, items, key) {
  const shown = columns.filter(Boolean);
  return h("table",
    h("thead", h("tr", shown.map(([title, , style]) => h("th", { scope: "col", class: style }, title)))),
    h("tbody", items.map((item) => h("tr", { key: key?.(item) },
      shown.map(([title, cell, style]) => h("td", { class: style, "data-title": title }, h("div", cell(item))))))));
}

export function textFilter(route, name, label, iconName = "search") {
  return h("label.field", icon(iconName), h("input", {
    type: "search", name, placeholder: label, "aria-label": label, value: route.query[name] ?? "",
    autocomplete: "off", autocapitalize: "none", spellcheck: "false",
    oninput: (event) => setFilters({ [name]: event.target.value }),
  }));
}

/** Options are [value, label]. */
export function choiceFilter(route, name, label, options) {
  return h("select", { name, "aria-label": label, value: route.query[name] ?? "", onchange: (event) => setFilters({ [name]: event.target.value }) },
    options.map(([value, text]) => h("option", { value }, text)));
}

// A page token leads only forwards, so the way back is remembered here. From a
// shared link it leads to the first page.
const previousTokens = new Map();

function pager(route, page, noun) {
  const current = route.query.page;
  const link = (label, enabled, token, onclick) =>
    h("a.button", { href: enabled && hrefWith({ page: token }), "aria-disabled": !enabled && "true", onclick }, label);
  return h("nav.pager", { "aria-label": "Pages" },
    h("span.muted", count(page.items.length, noun), (current || page.nextPageToken) && " on this page"),
    (current || page.nextPageToken) && h("div.buttons",
      link("Previous", Boolean(current), previousTokens.get(current), null),
      link("Next", Boolean(page.nextPageToken), page.nextPageToken, () => {
        if (current !== page.nextPageToken) previousTokens.set(page.nextPageToken, current);
      })));
}

function noRows(route, page, whenEmpty) {
  const clear = h("a.button", { href: href(route.path) }, "Clear the filters");
  if (page.refusal) return empty("warning", "This filter is not valid", sentence(page.refusal), clear);
  if (page.nextPageToken) return empty("search", "Nothing on this page", "There may be more on the next.");
  if (route.query.page) return empty("search", "Nothing more", "The list ends before this page.");
  if (Object.values(route.query).some(Boolean)) return empty("search", "Nothing matches", "Try fewer or other filters.", clear);
  return whenEmpty;
}

/** One page of a list, with its filters above it and the way to other pages below. */
export function listCard(route, page, { filters, columns, key, noun, whenEmpty }) {
  return h("section.card",
    filters && h("div.filters", { role: "search" }, filters),
    page.items.length > 0 ? table(columns, page.items, key) : noRows(route, page, whenEmpty),
    (page.items.length > 0 || page.nextPageToken || route.query.page) && pager(route, page, noun));
}
