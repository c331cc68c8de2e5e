import { h, patch } from "../lib/dom.js";
import { sentence } from "../lib/format.js";
import { signIn } from "../lib/session.js";
import { brand } from "../ui/shell.js";
import { notice } from "../ui/states.js";

/** Takes over root until a sign-in works. reason says why an earlier session ended. */
export function showSignIn(root, reason) {
  async function submit(event) {
    event.preventDefault();
    const field = event.target.elements.token;
    draw({ busy: true });
    try {
      await signIn(field.value);
    } catch (problem) {
      draw({ problem });
      field.select();
    }
  }

  function draw({ busy, problem }) {
    patch(root, h("main.sign-in",
      h("div.brand", brand()),
      h("form.card.stack", { onsubmit: submit },
        h("div", h("h1", "Sign in"), h("p.muted", "See and run your fleet of clusters.")),
        reason && !problem && notice("info", "Signed out", reason),
        problem && notice("bad", "Not signed in", sentence(problem.message)),
        h("label", "Admin token", h("input", { type: "password", name: "token", required: true, autocomplete: "current-password" })),
        h("button.primary", { disabled: busy }, busy ? "Signing in…" : "Sign in")),
      h("p.muted", "The first token is in the file ", h("code", "admin-token"), " in the platform's data folder, or in the Secret ",
        h("code", "appbahn-admin-token"), ".")));
  }

  document.title = "Sign in · AppBahn";
  draw({});
  root.querySelector("input").focus();
}
