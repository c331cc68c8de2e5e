import { get, request } from "./api.js";
import { setServerTime } from "./format.js";

/** info is the admin API's /info while signed in. */
export const session = { info: undefined };

/** The platform enforces roles; this only hides what it would refuse. */
export const mayAct = () => session.info?.principal.role === "admin";

/** Takes up the session that the browser's cookie stands for, if there is one. */
export async function resume() {
  const { signedIn } = await request("GET", "session");
  session.info = signedIn ? await get("/info") : undefined;
  if (signedIn) setServerTime(session.info.serverTime);
}

export async function signIn(token) {
  await request("POST", "session", { token });
  await resume();
  if (!session.info) throw new Error("the token is good, but the browser did not keep the cookie: allow cookies for this site");
  dispatchEvent(new Event("sessionchange"));
}

export async function signOut() {
  await request("DELETE", "session");
  session.info = undefined;
  dispatchEvent(new Event("sessionchange"));
}
