// The page for trying a model. The form is its whole state, and the address mirrors the form.

import { ask, Problem, token } from "./api.js";
import { Plot } from "./plot.js";

const RECENT = 10; // events shown
const TYPING_MS = 200; // the pause after which an input is acted on
const NAMES = /^((item|product|venue|app|place|display).?)?(name|title)$/i; // attributes that name an item

const $ = (id) => document.getElementById(id);
const plot = new Plot($("map"));
let model = null; // the server's overview
let turn = 0; // counts requests, so that a late reply to an earlier one is dropped
let timer = null;
let shownUser = null; // whose list is on the page now
let plottedUser = null; // whose list was last plotted
let lastEdit = { field: null, at: 0 };

function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

// The form and the address

const fields = () => [...$("form").querySelectorAll("[name]")].filter((field) => !field.closest("label[hidden], fieldset[hidden]"));

function buildForm() {
  $("model").textContent = `model: ${model.model}`;
  $("users").replaceChildren(...model.users.map((user) => new Option(user)));
  $("day-field").hidden = !model.heeds.day;
  $("hour-field").hidden = !model.heeds.hour;
  for (const id of ["position", "pick-help", "enter-help"]) $(id).hidden = !model.heeds.position;
  for (const old of $("form").querySelectorAll(".context")) old.remove();
  for (const [name, values] of Object.entries(model.contexts)) {
    const label = element("label", name, "context"), choice = element("select");
    choice.name = `context.${name}`;
    choice.append(new Option("Not given", ""), ...values.map((value) => new Option(value, value)));
    label.append(choice);
    $("repeats-field").before(label);
  }
  $("plot").hidden = !model.places.length;
  $("map").classList.toggle("picks", model.heeds.position);
  plot.others = model.places;
  plot.onPick = model.heeds.position ? setPosition : null;
}

function readAddress() {
  const given = new URLSearchParams(location.search);
  const defaults = { user: model.users[0], day: model.latest?.slice(0, 10), hour: model.latest?.slice(11, 13), repeats: model.repeats };
  for (const field of fields()) field.value = given.get(field.name) ?? defaults[field.name] ?? "";
}

// Quick edits of one field, as in typing, share one step of the browser's history.
function writeAddress(field) {
  const given = fields().filter(({ name, value }) => value || name === "user");
  const address = `?${new URLSearchParams(given.map(({ name, value }) => [name, value]))}`;
  const continued = field && field === lastEdit.field && performance.now() - lastEdit.at < 1000;
  if (address !== location.search) history[continued ? "replaceState" : "pushState"](null, "", address);
  lastEdit = { field, at: performance.now() };
}

function setPosition(place) {
  [$("lat").value, $("lon").value] = place?.map((degrees) => degrees.toFixed(5)) ?? ["", ""];
  writeAddress(null);
  refresh({ keepView: true });
}

// The request that the form describes

function position() {
  const texts = ["lat", "lon"].map((id) => $(id).value.trim().replace("−", "-").replace(",", "."));
  if (!model.heeds.position || texts.every((text) => !text)) return null;
  const [lat, lon] = texts.map((text) => (text ? Number(text) : NaN));
  if (Math.abs(lat) <= 90 && Math.abs(lon) <= 180) return [lat, lon];
  throw new Problem("Give a latitude from −90 to 90 and a longitude from −180 to 180, or leave both empty.", 422);
}

const clock = () => `${$("hour").value.padStart(2, "0")}:30`;

// A day that is empty or half typed is the latest event's, so that the hour always counts.
function time() {
  if (!model.heeds.day && !model.heeds.hour) return null;
  const day = $("day").validity.valid && $("day").value ? $("day").value : model.latest.slice(0, 10);
  return `${day}T${model.heeds.hour ? clock() : model.latest.slice(11)}`;
}

function request() {
  const place = position(), at = time(), repeats = $("repeats").value;
  const context = fields().filter(({ name, value }) => name.startsWith("context.") && value);
  return {
    user: $("user").value.trim() || null,
    repeats: { true: true, false: false, only: "only" }[repeats],
    ...(at && { at }),
    ...(place && { lat: place[0], lon: place[1] }),
    ...(context.length && { context: Object.fromEntries(context.map(({ name, value }) => [name.slice("context.".length), value])) }),
  };
}

// Showing

// The time as its own clock showed it. The browser's zone plays no part.
function localTime(iso) {
  const day = new Date(`${iso.slice(0, 10)}T00:00Z`).toLocaleDateString("en-GB",
    { timeZone: "UTC", weekday: "short", day: "numeric", month: "short", year: "numeric" });
  return `${day.replace(",", "")}, ${iso.slice(11, 16)}`;
}

function eventTime(iso) {
  const offset = iso.match(/[+-]\d\d:\d\d$/)?.[0];
  return `${localTime(iso)} ${offset && offset !== "+00:00" ? `UTC${offset}` : "UTC"}`;
}

function explainForm() {
  const at = time(), ignored = [!at && "time", !model.heeds.position && "position"].filter(Boolean);
  $("clock").textContent = clock();
  $("clear").hidden = !$("lat").value && !$("lon").value;
  $("asked").textContent = [
    at && `Asking for ${localTime(at)}, ${model.zone ? `local time in ${model.zone}` : "on the user's own clock"}.`,
    ignored.length && `This model does not use the ${ignored.join(" or ")} of a request.`,
  ].filter(Boolean).join(" ");
}

function itemRow(item, { attributes }) {
  const known = Object.entries(attributes).filter(([, value]) => value !== null && String(value) !== "");
  const name = known.find(([key]) => NAMES.test(key));
  const facts = known.filter((entry) => entry !== name).map(([key, value]) => `${key}: ${[value].flat().join(", ")}`);
  const about = element("small", [...(name ? [`id: ${item}`] : []), ...facts].join(" · "), "attributes");
  const row = element("li");
  about.title = about.textContent;
  row.dataset.item = item;
  row.append(element("b", name ? String(name[1]) : item), about);
  return row;
}

function statusOf(query, items, held) {
  const who = !query.user ? "This is the list for a new visitor."
    : !held ? `The model does not know the user “${query.user}”, so this is the list for a new visitor.` : "";
  return `${who} ${items.length ? "" : "No item fits this request."}`.trim();
}

function show(query, { items, held, events, details }, keepView) {
  const rows = items.map(({ item, reason }) => {
    const row = itemRow(item, details.get(item));
    row.append(element("small", reason, "reason"));
    return row;
  });
  $("list").replaceChildren(...rows);
  $("list").parentElement.style.minHeight = "";
  $("events").replaceChildren(...events.map(({ item, time: when, event }) => {
    const row = itemRow(item, details.get(item));
    row.append(element("small", [model.latest && when && eventTime(when), event].filter(Boolean).join(" · "), "when"));
    return row;
  }));
  $("status").textContent = statusOf(query, items, held);
  const order = events[0]?.time ? ", newest first" : ". The log has no times";
  $("held").textContent = events.length ? `${events.length} of ${held.total.toLocaleString("en")}${order}.` : "None.";

  plot.listed = items
    .map(({ item }, n) => ({ rank: n + 1, name: rows[n].firstChild.textContent, place: details.get(item).place }))
    .filter(({ place }) => place);
  plot.visits = events.map(({ item, lat, lon }) => (lat == null ? details.get(item).place : [lat, lon])).filter(Boolean);
  plot.user = position();
  const unplaced = items.length - plot.listed.length;
  $("unplaced").textContent = unplaced ? `${unplaced} of the recommended items ${unplaced > 1 ? "have" : "has"} no known position.` : "";
  if (keepView || (plot.moved && query.user === plottedUser)) plot.draw();
  else plot.fitList();
  [shownUser, plottedUser] = [$("user").value, query.user];
}

function clearResults(status) {
  // On a phone the plot is under the list, and must not jump away from the finger.
  const section = $("list").parentElement;
  section.style.minHeight = status ? `${section.offsetHeight}px` : "";
  for (const id of ["list", "events", "held", "unplaced"]) $(id).replaceChildren();
  $("status").textContent = status;
  Object.assign(plot, { listed: [], visits: [], user: null }).draw();
  shownUser = null;
}

function showProblem(problem) {
  clearResults("");
  if (problem.status === 401 || (problem.status === 403 && token.get())) return askForToken(problem.status);
  $("problem").firstChild.textContent = problem.message;
  $("problem").hidden = false;
  $("retry").hidden = problem.status === 422; // the same request would fail again
}

function askForToken(status) {
  $("why-token").textContent = !token.get() ? "This server needs a token. Whoever runs it can give you one."
    : status === 401 ? "That token was not accepted. Check it and try again."
    : "That token can only ask for lists. This page shows users' events, so it needs the full token.";
  token.forget();
  model = null;
  for (const id of ["form", "results", "sign-out"]) $(id).hidden = true;
  for (const id of ["asked", "model", "users"]) $(id).replaceChildren();
  $("sign-in").hidden = false;
  $("token").focus();
}

// Asking

async function load(query) {
  const unknownUser = (problem) => { if (problem.status !== 404) throw problem; };
  const [{ items }, held] = await Promise.all([
    ask("recommend", query),
    query.user && ask(`users/${encodeURIComponent(query.user)}?limit=${RECENT}`).catch(unknownUser),
  ]);
  const events = held?.events.toReversed() ?? [];
  const ids = [...new Set([...items, ...events].map(({ item }) => item))];
  const found = await ask("overview/items", { items: ids, user: query.user });
  return { items, held, events, details: new Map(ids.map((id, n) => [id, found[n]])) };
}

function refresh({ delay = 0, keepView = false } = {}) {
  const mine = ++turn, busy = () => mine === turn && $("results").ariaBusy === "true";
  explainForm();
  $("problem").hidden = true;
  $("results").ariaBusy = "true";
  // One user's list never stands under another's name. Else it stays a moment, to avoid flicker.
  if ($("user").value !== shownUser) clearResults("Loading…");
  else setTimeout(() => busy() && clearResults("Loading…"), delay + 300);
  clearTimeout(timer);
  timer = setTimeout(async () => {
    try {
      const query = request(), loaded = await load(query);
      if (busy()) show(query, loaded, keepView);
    } catch (problem) {
      if (busy()) showProblem(problem);
    }
    if (busy()) $("results").ariaBusy = "false";
  }, delay);
}

async function start() {
  $("problem").hidden = true;
  $("asked").textContent = "Loading…";
  try {
    model = await ask("overview");
  } catch (problem) {
    $("asked").textContent = "";
    return showProblem(problem);
  }
  $("sign-in").hidden = true;
  $("sign-out").hidden = !token.get();
  $("form").hidden = $("results").hidden = false;
  buildForm();
  readAddress();
  plot.fitList();
  refresh();
}

$("form").addEventListener("input", ({ target }) => {
  writeAddress(target);
  refresh({ delay: TYPING_MS });
});
$("form").addEventListener("submit", (event) => event.preventDefault());
$("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  token.set($("token").value.trim());
  $("token").value = "";
  start();
});
$("sign-out").addEventListener("click", () => { token.forget(); location.reload(); });
$("retry").addEventListener("click", () => (model ? refresh() : start()));
$("clear").addEventListener("click", () => setPosition(null));
$("zoom-in").addEventListener("click", () => plot.zoom(2));
$("zoom-out").addEventListener("click", () => plot.zoom(0.5));
$("fit-list").addEventListener("click", () => plot.fitList());
$("fit-all").addEventListener("click", () => plot.fitAll());
addEventListener("popstate", () => {
  if (!model) return;
  lastEdit.field = null;
  readAddress();
  refresh();
});
start();
