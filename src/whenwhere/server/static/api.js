// Requests to the server, with errors in words for a person.

const PATIENCE_SECONDS = 30;

export class Problem extends Error {
  constructor(message, status = 0) {
    super(message);
    this.status = status;
  }
}

// The token lasts as long as this tab, and never enters the address.
export const token = {
  get: () => sessionStorage.getItem("token"),
  set: (value) => sessionStorage.setItem("token", value),
  forget: () => sessionStorage.removeItem("token"),
};

// Ids are kept as written, since JavaScript would round a long number.
const idsAsText = (key, value, raw) =>
  key === "item" && typeof value === "number" ? (raw?.source ?? String(value)).replace(/\.0$/, "") : value;

// A GET, or with a body a POST. Resolves to the reply's JSON, or throws a Problem.
export async function ask(path, body) {
  const headers = { "X-Preview": "1" }; // nobody is shown these lists, so the metrics leave them out
  if (token.get()) headers.Authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(token.get()))}`;
  let response, text, content;
  try {
    const signal = AbortSignal.timeout(PATIENCE_SECONDS * 1000);
    response = await fetch(path, { headers, signal, method: body ? "POST" : "GET", body: JSON.stringify(body) });
    text = await response.text();
  } catch (error) {
    throw new Problem(error.name === "TimeoutError"
      ? `The server did not answer within ${PATIENCE_SECONDS} seconds.`
      : "The server cannot be reached.");
  }
  try {
    content = JSON.parse(text, idsAsText);
  } catch {
    throw new Problem(`The server could not answer (status ${response.status}).`);
  }
  if (!response.ok) throw new Problem(content.error ?? `The server refused (status ${response.status}).`, response.status);
  return content;
}
