// The one way to fetch. The tab's token is kept by this tab alone, and is never a cookie.

const REPLICA = "hermes-actors-replica";
const MISDIRECTED = 421;
const MAX_TRIES = 24;
const PATIENCE_MS = 15_000;

// The gateway has answered, and said no.
export class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

// No gateway has answered.
export class Silence extends Error {}

// What the gateway offers to a tab that is locked. It is null while we are out of touch.
let greeting = null;
// The replica that this tab keeps to, since logins and calls go on at the one that began them.
let replica = null;

export const ways = () => greeting;

// Has the view's data fetched again now.
export const refresh = () => dispatchEvent(new Event("refresh"));

export async function ask(route, params = {}, signal = undefined) {
  // Nothing is sent until a gateway has answered, so a press cannot act unseen while it is away.
  greeting ??= await post("hello", {}, {}, signal).catch((error) => {
    throw error instanceof Silence ? new Silence("Nothing was sent: the gateway is away.") : error;
  });
  const token = sessionStorage.getItem("token");
  try {
    return await postToReplica(
      route,
      params,
      token ? { authorization: `Bearer ${token}` } : {},
      signal,
    );
  } catch (error) {
    // A token that has ended is not sent again, since each refusal goes into the audit trail.
    const hasEnded = error.status === 401 && route !== "enter";
    if (hasEnded && token === sessionStorage.getItem("token")) sessionStorage.removeItem("token");
    throw error;
  }
}

async function postToReplica(route, params, headers, signal) {
  for (let tries = 0; replica && tries < MAX_TRIES; tries++) {
    try {
      return await post(route, params, { ...headers, [REPLICA]: replica }, signal);
    } catch (error) {
      if (error.status !== MISDIRECTED) throw error;
    }
  }
  replica = null;
  return post(route, params, headers, signal);
}

// `proof` is a link's `ticket`, or an approver's own `token`.
export async function enter(proof) {
  sessionStorage.setItem("token", (await ask("enter", proof)).token);
}

export async function leave() {
  try {
    await ask("leave");
  } finally {
    sessionStorage.removeItem("token");
  }
}

// For what is costly and changes slowly. It gives the last answer again for so many seconds.
export function seldom(route, seconds) {
  let last = { until: 0 };
  return async (params, signal) => {
    const question = JSON.stringify(params);
    if (question !== last.question || Date.now() > last.until) {
      const answer = await ask(route, params, signal);
      last = { question, answer, until: Date.now() + seconds * 1000 };
    }
    return last.answer;
  };
}

// For a part that its view can do without, as in `ask(…).catch(asRefusal)`.
export function asRefusal(error) {
  if (error instanceof Refusal) return { refusal: error.message };
  throw error;
}

async function post(route, params, headers, signal) {
  const ends = AbortSignal.any([AbortSignal.timeout(PATIENCE_MS), signal].filter(Boolean));
  const request = { method: "POST", headers, body: JSON.stringify(params), signal: ends };
  const response = await fetch(`api/${route}`, request).catch(() => null);
  const answer = await response?.json().catch(() => null);
  signal?.throwIfAborted();
  if (answer?.jsonrpc && !response.ok) throw new Refusal(answer.error.message, response.status);
  if (!(answer && response.ok && response.headers.has(REPLICA))) {
    greeting = null;
    throw new Silence("The gateway did not answer. It may have acted.");
  }
  replica ??= response.headers.get(REPLICA);
  return answer;
}
