// Talking to the gateway. The token is kept by this tab alone, and is never a cookie.

export class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export async function ask(action, params = {}, signal = undefined) {
  const response = await fetch(`api/${action}`, {
    method: "POST",
    headers: { authorization: `Bearer ${sessionStorage.getItem("token")}` },
    body: JSON.stringify(params),
    signal,
  });
  const answer = await response.json();
  if (!response.ok) throw new Refusal(answer.error.message, response.status);
  return answer;
}

export async function enter(ticket) {
  sessionStorage.setItem("token", (await ask("enter", { ticket })).token);
}

export const refresh = () => dispatchEvent(new Event("refresh"));

// For a button: says how it went, and shows what it changed.
export async function act(action, params, done) {
  try {
    await ask(action, params);
    if (done) notify(done);
  } catch (error) {
    notify(explain(error), true);
  }
  refresh();
}

export const explain = (error) =>
  error instanceof Refusal ? error.message : "The gateway did not answer. It may have acted.";

let clearing;

export function notify(text, isBad = false) {
  const notice = document.getElementById("notice");
  notice.textContent = text;
  notice.className = isBad ? "bad" : "";
  clearTimeout(clearing);
  clearing = setTimeout(() => (notice.textContent = ""), isBad ? 12000 : 4000);
}
