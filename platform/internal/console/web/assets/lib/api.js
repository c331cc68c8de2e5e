// Every URL is relative, so the console works under any path prefix.

import { encodeQuery } from "./route.js";

const adminAPI = "api/admin/v1";
const timeoutMs = 30_000;
const pageSize = 50;

/** A failed call. Its status is 0 if nothing answered, and only the platform sets a code. */
export class Problem extends Error {
  constructor(status, code, detail) {
    super(detail);
    Object.assign(this, { status, code });
  }
}

export async function request(method, url, body) {
  let reply;
  try {
    reply = await fetch(url, {
      method,
      headers: { "X-Appbahn-Console": "1", ...(body && { "Content-Type": "application/json" }) },
      body: body && JSON.stringify(body),
      cache: "no-store",
      // Following a redirect would turn a POST into a GET that seems to succeed.
      redirect: "error",
      signal: AbortSignal.timeout(timeoutMs),
    });
  } catch {
    throw new Problem(0, "", "the platform does not answer");
  }
  if (reply.status === 204) return undefined;
  const content = await reply.json().catch(() => undefined);
  if (reply.ok && content) return content;
  if (content?.code && content.detail) throw new Problem(reply.status, content.code, content.detail);
  throw new Problem(reply.status, "", `something in front of the platform answered with HTTP ${reply.status}`);
}

export const get = (path, query) => request("GET", adminAPI + path + encodeQuery(query));
export const post = (path, body) => request("POST", adminAPI + path, body);
export const remove = (path) => request("DELETE", adminAPI + path);

/** Gets one page. A filter that the platform refuses gives no items, and the reason. */
export async function list(path, pageToken, filters) {
  try {
    return await get(path, { pageSize, pageToken, ...filters });
  } catch (problem) {
    if (problem.status === 400) return { items: [], refusal: problem.message };
    throw problem;
  }
}
