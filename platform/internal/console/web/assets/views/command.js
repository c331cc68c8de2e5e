import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { dateTime, duration } from "../lib/format.js";
import { href, path } from "../lib/route.js";
import { cancelCommandButton } from "../ui/actions.js";
import { card, clusterLink, facts, heading, json, message, objectLabel } from "../ui/parts.js";
import { notice } from "../ui/states.js";
import { commandStatus, isUnfinished, outcomeStatus } from "../ui/status.js";
import { table } from "../ui/table.js";

const objectCommands = ["apply-resource", "delete-resource", "diff-resource"];

// The payload is whatever the cluster sent, so its shape is checked first.
function objectResults({ type, response }) {
  const objects = response?.payload?.objects;
  const wellFormed = (result) => typeof result?.outcome === "string" && Object.values(result).every((value) => typeof value !== "object");
  return objectCommands.includes(type) && Array.isArray(objects) && objects.every(wellFormed) ? objects : undefined;
}

function diff(text) {
  const tones = { "+": "good", "-": "bad", "@": "info" };
  return h("pre.code.diff", { tabindex: 0 }, String(text).split("\n").map((line) => h("span", { class: tones[line[0]] }, `${line}\n`)));
}

function result(command) {
  const objects = objectResults(command);
  if (!objects) return command.response?.payload !== undefined && card("Result", json(command.response.payload));
  return [
    card(command.type === "diff-resource" ? "What an apply would do" : "Result", table([
      ["Object", objectLabel],
      ["Outcome", ({ outcome }) => outcomeStatus(outcome), "tight"],
      ["Message", (object) => message([object.status, object.message].filter(Boolean).join(": ")), "wide"],
    ], objects)),
    objects.map((object) => object.diff && card(objectLabel(object), diff(object.diff))),
  ];
}

function details(command) {
  const { createdAt, finishedAt, expiresAt, rolloutId, response } = command;
  return card("Command", facts([
    ["Cluster", clusterLink(command.clusterName)],
    ["Type", command.type],
    ["Sent", `${dateTime(createdAt)} by ${command.actor ?? "the platform"}`],
    ["Finished", finishedAt && `${dateTime(finishedAt)}, after ${duration(Date.parse(finishedAt) - Date.parse(createdAt))}`],
    ["Expires", isUnfinished(command) && (expiresAt ? dateTime(expiresAt) : "Never")],
    ["Answer", command.state === "Succeeded" && message(response?.message || response?.status)],
    ["Rollout", rolloutId && h("a", { href: href(path`/rollouts/${rolloutId}`) }, h("code", rolloutId))],
    ["Sequence", String(command.sequence)],
    ["Correlation id", h("code", command.correlationId)],
  ]));
}

export default {
  path: "/commands/:id",
  section: "fleet",
  title: () => "Command",
  load: ({ params }) => get(path`/commands/${params.id}`),
  render: (_, command) => [
    heading({
      trail: [["Fleet", "/"], [command.clusterName, path`/clusters/${command.clusterName}`], ["Commands", path`/clusters/${command.clusterName}/commands`]],
      title: command.summary || command.type, status: commandStatus(command.state),
      actions: isUnfinished(command) && cancelCommandButton(command),
    }),
    command.state === "Failed" && notice("bad", command.response?.status, command.response?.message),
    command.mayStillRun && notice("warn", "It may still run", "Delivery has stopped, but the command may already have reached the cluster."),
    details(command),
    result(command),
    command.payload && card("Payload, without the data of Secrets", json(command.payload)),
  ],
};
