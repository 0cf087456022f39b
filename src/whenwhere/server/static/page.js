const $ = (id) => document.getElementById(id);
const map = $("map");
let places = new Map(), view = null, place = null, shown = [], turn = 0;

async function get(path) {
  const headers = $("token").value ? { Authorization: `Bearer ${$("token").value}` } : {};
  const response = await fetch(path, { headers });
  if (response.status === 401) $("locked").hidden = false;
  // Ids are kept as written: a long number would lose digits.
  const body = JSON.parse(await response.text(), (key, value, raw) =>
    key === "item" && typeof value === "number" ? (raw?.source ?? String(value)).replace(/\.0$/, "") : value);
  if (!response.ok) throw new Error(body.error);
  return body;
}

// Fits the middle 98% of the items, so that one far away does not shrink the rest to a dot.
function fitView(points) {
  const span = (axis) => {
    const sorted = points.map((point) => point[axis]).sort((a, b) => a - b);
    const trim = Math.floor(sorted.length / 100), low = sorted[trim], high = sorted.at(-1 - trim);
    return [(low + high) / 2, Math.max(high - low, 0.002) * 1.15];
  };
  const [lat, tall] = span(0), [lon, wide] = span(1), squeeze = Math.cos((lat * Math.PI) / 180);
  const scale = Math.min(map.height / tall, map.width / (wide * squeeze));
  return {
    toPixel: ([a, b]) => [map.width / 2 + (b - lon) * squeeze * scale, map.height / 2 - (a - lat) * scale],
    toPlace: (x, y) => [lat - (y - map.height / 2) / scale, lon + (x - map.width / 2) / scale / squeeze],
  };
}

function draw() {
  if (!view) return;
  const pen = map.getContext("2d");
  const dot = (point, radius, colour, label = "") => {
    const [x, y] = view.toPixel(point);
    pen.fillStyle = colour;
    pen.beginPath();
    pen.arc(x, y, radius, 0, 2 * Math.PI);
    pen.fill();
    pen.fillStyle = "white";
    pen.fillText(label, x, y + 1);
  };
  pen.clearRect(0, 0, map.width, map.height);
  Object.assign(pen, { font: "600 11px system-ui", textAlign: "center", textBaseline: "middle" });
  for (const point of places.values()) dot(point, 2, "#9aa7b8aa");
  if (place) dot(place, 16, "#e8590c66");
  [...shown.entries()].reverse().forEach(([rank, { item }]) => places.has(item) && dot(places.get(item), 9, "#1d5fd1", rank + 1));
}

async function refresh() {
  const mine = ++turn, hour = `${$("hour").value.padStart(2, "0")}:30`;
  const query = new URLSearchParams({ user: $("user").value });
  if ($("day").value) query.set("at", `${$("day").value}T${hour}`);
  if ($("fresh").checked) query.set("repeats", "false");
  if (place) ["lat", "lon"].forEach((name, axis) => query.set(name, place[axis].toFixed(5)));
  $("clock").textContent = hour;
  $("clear").hidden = !place;
  $("place").textContent = place ? `At ${query.get("lat")}, ${query.get("lon")}.`
    : view ? "Click the plot to give a place." : "There is no plot, since no item has a listed position.";
  const { items } = await get(`recommend?${query}`);
  if (mine !== turn) return;
  shown = items;
  $("problem").textContent = "";
  $("list").dataset.query = query;
  $("list").replaceChildren(...items.map(({ item, reason }) => {
    const row = document.createElement("li");
    row.append(Object.assign(document.createElement("b"), { textContent: item }),
      Object.assign(document.createElement("span"), { textContent: reason }));
    return row;
  }));
  draw();
}

async function start() {
  const overview = await get("overview");
  places = new Map(overview.places.map(([item, ...point]) => [item, point]));
  view = places.size ? fitView([...places.values()]) : null;
  map.hidden = !view;
  $("model").textContent = `model: ${overview.model}`;
  $("users").replaceChildren(...overview.users.map((user) => new Option(user)));
  $("user").value ||= overview.users[0] ?? "";
  $("day").value ||= overview.day ?? "";
  await refresh();
}

const run = (action) => action().catch((error) => { $("problem").textContent = error.message; });
$("form").addEventListener("input", (event) => run(event.target.id === "token" ? start : refresh));
$("form").addEventListener("submit", (event) => event.preventDefault());
$("clear").addEventListener("click", () => { place = null; run(refresh); });
map.addEventListener("click", (event) => {
  const zoom = map.width / map.clientWidth;
  place = view.toPlace(event.offsetX * zoom, event.offsetY * zoom);
  run(refresh);
});
run(start);
