// The picker, the forecast table and the ranking, from the data that fan_charts.py embeds. Text enters only as text.

const all = data.fans.series;
const PAGE = 12;
const view = { picked: data.fans.featured.typical ?? 0, column: "ratio", descending: true, shown: PAGE };
const fixed = (value, digits) => (value == null ? "n/a" : value.toLocaleString("en-US", {
  minimumFractionDigits: digits, maximumFractionDigits: digits, signDisplay: "negative",
}));
const matching = (id) => {
  const wanted = byId(id).value.trim().toLowerCase();
  return range(0, all.length).filter((i) => all[i].name.toLowerCase().includes(wanted));
};

function fillRows(id, rows) {
  byId(id).tBodies[0].replaceChildren();
  return rows.map((cells) => {
    const row = byId(id).tBodies[0].insertRow();
    for (const cell of cells) row.insertCell().append(cell);
    return row;
  });
}

// Each value is a whole multiple of a power of ten, so every digit that is shown is right.
function unpack(series) {
  const [codes, { horizon, missing, axes }] = [new DataView(bytesOf(series.values).buffer), data.fans];
  const decimals = Math.min(Math.max(-series.power, 0), 20);
  const values = range(0, codes.byteLength / 2).map((i) => codes.getUint16(2 * i, true))
    .map((code) => (code === missing ? null : Number(`${series.low + code}e${series.power}`)));
  const actual = values.splice(0, series.history);
  const fans = series.origins.map((origin) => {
    const [low, median, high] = range(0, 3).map(() => values.splice(0, horizon));
    return { origin, low, median, high, isFuture: origin === series.history };
  });
  const future = fans.find((fan) => fan.isFuture);
  const times = axes[series.axis];
  const rows = future ? range(0, horizon).map((i) => [times[future.origin + i], future.low[i], future.median[i], future.high[i], values[i]]) : [];
  return { times, actual, fans, decimals, rows };
}

function pick(index) {
  view.picked = index;
  byId("no-match").hidden = index !== undefined;
  byId("picked").hidden = index === undefined;
  for (const [name, featured] of Object.entries(data.fans.featured)) byId(name).setAttribute("aria-pressed", featured === index);
  if (index === undefined) return undefined;
  const [series, unpacked] = [all[index], unpack(all[index])];
  byId("series").value = index;
  byId("series-name").textContent = series.name;
  byId("series-score").textContent = series.scores ? `Test ${data.metric} ${fixed(series.scores[0], 2)}; seasonal naive ${fixed(series.scores[1], 2)}` : "";
  byId("rounding").textContent = `Rounded to the nearest ${fixed(Number(`1e${series.power}`), unpacked.decimals)}.`;
  byId("numbers").hidden = !unpacked.rows.length;
  byId("no-forecast").hidden = unpacked.rows.length > 0;
  fillRows("forecast", unpacked.rows.map(([time, ...values]) => [time, ...values.map((value) => fixed(value, unpacked.decimals))]));
  return drawFan(unpacked);
}

function listSeries() {
  const found = matching("filter");
  byId("series").replaceChildren();
  for (const i of found) byId("series").add(new Option(all[i].name, i));
  // "20" should find store 20 before store 120.
  const wanted = byId("filter").value.trim().toLowerCase();
  return found.find((i) => ` ${all[i].name.toLowerCase()},`.includes(` ${wanted},`)) ?? found[0];
}

function show(index) {
  byId("filter").value = "";
  listSeries();
  return pick(index);
}

function download() {
  // As in forecast.csv, text that a spreadsheet would run gets an apostrophe.
  const quoted = (text) => `"${(/^\s*[=+\-@]/.test(text) ? "'" : "") + text.replaceAll('"', '""')}"`;
  const rows = all.flatMap((series) => unpack(series).rows.map((row) => [quoted(series.name), ...row].join()));
  const file = new Blob([["\ufeffseries,time,q0.1,q0.5,q0.9,mean", ...rows, ""].join("\r\n")], { type: "text/csv" });
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: "forecast-rounded.csv" }).click();
}

function rank() {
  const ratio = ({ scores: [ours, naive] }) => (ours === naive ? 1 : ours / naive);
  const key = { name: (series) => series.name, ours: (series) => series.scores[0], naive: (series) => series.scores[1], ratio }[view.column];
  const order = view.column === "name" ? new Intl.Collator(undefined, { numeric: true }).compare : (a, b) => (a > b) - (a < b);
  const found = matching("ranking-filter").filter((i) => all[i].scores && (!byId("only-lost").checked || ratio(all[i]) > 1));
  found.sort((a, b) => order(key(all[a]), key(all[b])) * (view.descending ? -1 : 1));
  const shown = found.slice(0, view.shown);
  fillRows("ranking", shown.map((i) => {
    const button = Object.assign(document.createElement("button"), { type: "button", className: "link", textContent: all[i].name });
    button.addEventListener("click", () => show(i).then(() => byId("series").focus()));
    const change = Math.abs(ratio(all[i]) - 1);
    const words = ratio(all[i]) > 1 ? "worse" : "better";
    return [button, ...all[i].scores.map((score) => fixed(score, 2)), change ? `${change < Infinity ? `${fixed(100 * change, 0)}% ` : ""}${words}` : "same"];
  })).forEach((row, place) => row.classList.toggle("lost", ratio(all[shown[place]]) > 1));
  byId("ranking-count").textContent = found.length ? `${fixed(shown.length, 0)} of ${fixed(found.length, 0)} series` : "No series matches.";
  byId("more").hidden = shown.length === found.length;
  for (const button of byId("ranking").tHead.querySelectorAll("button")) {
    button.parentElement.setAttribute("aria-sort", button.value !== view.column ? "none" : view.descending ? "descending" : "ascending");
  }
}

for (const [name, index] of Object.entries(data.fans.featured)) byId(name).addEventListener("click", () => show(index));
byId("filter").addEventListener("input", () => pick(listSeries()));
byId("series").addEventListener("change", (event) => pick(Number(event.target.value)));
byId("download").addEventListener("click", download);
// MLflow shows the page in a sandbox that blocks downloads, and lists forecast.csv beside it.
byId("download").hidden = window.top !== window;
if (byId("ranking")) {
  const rankWith = (change) => () => { Object.assign(view, change()); rank(); };
  for (const id of ["ranking-filter", "only-lost"]) byId(id).addEventListener("input", rankWith(() => ({ shown: PAGE })));
  byId("more").addEventListener("click", rankWith(() => ({ shown: 4 * view.shown })));
  for (const button of byId("ranking").tHead.querySelectorAll("button")) {
    button.addEventListener("click", rankWith(() => (
      { column: button.value, descending: view.column === button.value ? !view.descending : button.value !== "name" }
    )));
  }
  rank();
}
// A link within the page would leave MLflow's frame blank.
for (const button of document.querySelectorAll("[data-goto]")) button.addEventListener("click", () => byId(button.dataset.goto).scrollIntoView());

// Each chart is drawn again at its size on paper, so that its labels are not scaled down.
matchMedia("print").addEventListener("change", ({ matches }) => {
  for (const box of document.querySelectorAll(".js-plotly-plot")) {
    if (box.clientWidth) Plotly.relayout(box, matches ? { width: box.clientWidth } : { width: null, autosize: true });
  }
});

Promise.all([show(view.picked), ...(data.horizon ? drawScores() : []), data.attention && drawAttention(), ...drawSearch()])
  .then(() => document.body.classList.add("drawn"));
