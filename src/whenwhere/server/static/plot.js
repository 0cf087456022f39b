// A plot of positions that can be moved and zoomed. A position is [latitude, longitude].

const METRES_PER_DEGREE = 111195;
const RADIUS = 11; // of a numbered marker, in pixels
const MARGIN = 40;
const TRIM = 0.01;
const STEPS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const wrapped = (lon) => lon - 360 * Math.round(lon / 360);
const distance = ([x, y], [u, v]) => Math.hypot(x - u, y - v);

function shape(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

export class Plot {
  centre = [0, 0];
  scale = 1; // pixels per degree of latitude
  others = []; // positions
  visits = []; // positions
  listed = []; // { rank, name, place }
  user = null; // a position
  moved = false; // by the person, since the last fit
  onPick = null; // given the position that was clicked

  constructor(svg) {
    this.svg = svg;
    new ResizeObserver(() => this.draw()).observe(svg);
    this.followPointer();
    svg.addEventListener("keydown", (event) => this.followKey(event));
    svg.addEventListener("wheel", (event) => {
      if (!event.ctrlKey && document.activeElement !== svg) return; // the page is being scrolled
      event.preventDefault();
      this.zoom(event.deltaY < 0 ? 1.25 : 0.8, this.pointOf(event));
    }, { passive: false });
  }

  get size() { return [this.svg.clientWidth, this.svg.clientHeight]; }
  get middle() { return this.size.map((length) => length / 2); }
  get squeeze() { return Math.max(Math.cos((this.centre[0] * Math.PI) / 180), 0.05); }

  toPoint([lat, lon], [x, y] = this.middle) {
    return [x + wrapped(lon - this.centre[1]) * this.squeeze * this.scale, y - (lat - this.centre[0]) * this.scale];
  }

  toPlace([x, y]) {
    const [u, v] = this.middle;
    const lat = this.centre[0] - (y - v) / this.scale, lon = this.centre[1] + (x - u) / this.scale / this.squeeze;
    return [clamp(lat, -90, 90), wrapped(lon)];
  }

  pointOf(event) {
    const { left, top } = this.svg.getBoundingClientRect();
    return [event.clientX - left - this.svg.clientLeft, event.clientY - top - this.svg.clientTop];
  }

  inView([x, y], [width, height] = this.size) {
    return x >= 0 && x <= width && y >= 0 && y <= height;
  }

  // `trim` is the share to leave out at each edge, so that one far place does not shrink the rest.
  fit(places, trim = 0) {
    if (!places.length) return this.draw();
    const span = (values) => {
      const sorted = values.sort((a, b) => a - b), cut = Math.floor(sorted.length * trim);
      return [(sorted[cut] + sorted.at(-1 - cut)) / 2, Math.max(sorted.at(-1 - cut) - sorted[cut], 0.003)];
    };
    const origin = places[0][1]; // longitudes count from here, since an area may cross 180 degrees
    const [lat, tall] = span(places.map(([north]) => north));
    const [east, wide] = span(places.map(([, lon]) => wrapped(lon - origin)));
    const [width, height] = this.size.map((length) => length - 2 * MARGIN);
    this.centre = [lat, wrapped(origin + east)];
    this.moved = false;
    this.scale = Math.min(height / tall, width / (wide * this.squeeze));
    this.draw();
  }

  fitList() {
    const places = this.listed.map(({ place }) => place);
    if (places.length) this.fit(this.user ? [...places, this.user] : places);
    else this.fit(this.others, TRIM);
  }

  fitAll() {
    this.fit(this.others, TRIM);
    this.moved = true;
  }

  move(right, down) {
    const [x, y] = this.middle;
    this.centre = this.toPlace([x + right, y + down]);
    this.moved = true;
    this.draw();
  }

  zoom(factor, around = this.middle) {
    const fixed = this.toPlace(around);
    this.scale = clamp(this.scale * factor, 0.5, 1e6);
    const [x, y] = this.toPoint(fixed);
    this.move(x - around[0], y - around[1]);
  }

  followPointer() {
    let last = null, dragged = false;
    this.svg.addEventListener("pointerdown", (event) => {
      if (!event.isPrimary || event.button) return;
      [last, dragged] = [this.pointOf(event), false];
      this.svg.setPointerCapture(event.pointerId);
    });
    this.svg.addEventListener("pointermove", (event) => {
      const point = this.pointOf(event);
      if (!last || !event.isPrimary || (!dragged && distance(point, last) < 5)) return;
      this.move(last[0] - point[0], last[1] - point[1]);
      [last, dragged] = [point, true];
    });
    this.svg.addEventListener("pointerup", () => last && !dragged && this.onPick?.(this.toPlace(last)));
    this.svg.addEventListener("lostpointercapture", () => { last = null; });
  }

  followKey(event) {
    if (event.ctrlKey || event.altKey || event.metaKey) return; // the browser's own shortcuts
    if (event.key in STEPS) this.move(...STEPS[event.key].map((step) => step * 40));
    else if (event.key === "+" || event.key === "=") this.zoom(2);
    else if (event.key === "-") this.zoom(0.5);
    else if (event.key === "Enter") this.onPick?.(this.centre);
    else return;
    event.preventDefault();
  }

  draw() {
    const { size, middle } = this; // read once, since each reading measures the page
    if (!size[0]) return;
    const points = (places) => places.map((place) => this.toPoint(place, middle)).filter((point) => this.inView(point, size));
    const user = points(this.user ? [this.user] : []);
    this.svg.replaceChildren(
      shape("path", { class: "others", d: points(this.others).map(([x, y]) => `M${x.toFixed(1)} ${y.toFixed(1)}h0`).join("") }),
      ...points(this.visits).map(([cx, cy]) => shape("circle", { class: "visit", cx, cy, r: 6 })),
      ...this.markers(user),
      ...user.flatMap(([x, y]) => [
        shape("path", { class: "user", d: `M${x} ${y - 10}l10 10l-10 10l-10 -10z` }),
        shape("text", { class: "caption", x, y: y + 23, "text-anchor": "middle" }, "user"),
      ]),
      shape("path", { class: "centre", d: `M${middle[0] - 8} ${middle[1]}h16m-8 -8v16` }),
      ...this.scaleBar(),
    );
  }

  // Each marker takes the nearest free spot, and a line joins it to its true position.
  markers(user) {
    const taken = user.flatMap(([x, y]) => [[x, y], [x - 5, y + 19], [x + 5, y + 19]]);
    const leaders = [], markers = [], [width, height] = this.size;
    const free = ([x, y]) => this.inView([x - RADIUS, y - RADIUS], [width - 2 * RADIUS, height - 2 * RADIUS])
      && taken.every((other) => distance([x, y], other) > 2 * RADIUS + 1);
    for (const { rank, name, place } of this.listed) {
      const [x, y] = this.toPoint(place);
      if (!this.inView([x, y])) continue;
      let spot = [x, y];
      for (let step = 0; !free(spot) && step < 500; step++) { // along a spiral
        spot = [x + (20 + step / 2) * Math.cos(step * 2.4), y + (20 + step / 2) * Math.sin(step * 2.4)];
      }
      taken.push(spot);
      const [u, v] = spot;
      leaders.push(shape("path", { class: "leader", d: `M${u} ${v}L${x} ${y}` }), shape("circle", { class: "leader", cx: x, cy: y, r: 2 }));
      markers.push(shape("g", { class: "marker" },
        shape("title", {}, name), shape("circle", { cx: u, cy: v, r: RADIUS }), shape("text", { x: u, y: v }, rank)));
    }
    const outside = this.listed.length - markers.length;
    const notice = shape("text", { class: "caption", x: width - 12, y: height - 18, "text-anchor": "end" }, `${outside} out of view`);
    return [...leaders, ...markers, ...(outside ? [notice] : [])];
  }

  scaleBar() {
    const perPixel = METRES_PER_DEGREE / this.scale, longest = 110 * perPixel, y = this.size[1] - 12;
    const power = 10 ** Math.floor(Math.log10(longest));
    const metres = power * [5, 2, 1].find((digit) => digit * power <= longest);
    const label = metres < 1000 ? `${metres} m` : `${(metres / 1000).toLocaleString("en")} km`;
    return [
      shape("path", { class: "scale", d: `M12 ${y - 5}v5h${metres / perPixel}v-5` }),
      shape("text", { class: "caption", id: "scale", x: 17, y: y - 6 }, label),
    ];
  }
}
