import { h, patch } from "../lib/dom.js";
import { sentence } from "../lib/format.js";
import { notice } from "./states.js";
import { toast, toastProblem } from "./toast.js";

const dialog = document.getElementById("dialog");
let openings = 0;

function draw(title, content) {
  patch(dialog, h("div.stack", { key: openings }, h("h2", { id: "dialog-title" }, title), content));
}

export function openDialog(title, ...content) {
  openings++;
  draw(title, content);
  dialog.showModal();
}

export const closeDialog = () => dialog.close();

/**
 * Asks before run() and then reports done. A refusal stays in the dialog.
 * Back comes first and so has the focus: a stray Enter changes nothing.
 */
export function confirmAction({ title, body, verb, danger, run, done }) {
  const content = ({ busy, problem }) => [
    body,
    problem && notice("bad", "That did not work", sentence(problem.message)),
    h("div.buttons",
      h("button", { onclick: closeDialog }, "Back"),
      h("button", { class: danger ? "danger" : "primary", "aria-disabled": busy && "true", onclick: busy ? null : submit }, verb)),
  ];
  openDialog(title, ...content({}));
  const opening = openings;
  const stillOpen = () => dialog.open && opening === openings;

  async function submit() {
    draw(title, content({ busy: true }));
    try {
      await run();
      if (stillOpen()) closeDialog();
      toast(done);
    } catch (problem) {
      if (stillOpen()) draw(title, content({ problem }));
      else toastProblem(problem);
    }
    dispatchEvent(new Event("datachange"));
  }
}
