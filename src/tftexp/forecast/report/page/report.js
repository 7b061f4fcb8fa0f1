// The picker, the forecast table and the ranking, from the data that fan_charts.py embeds. Text enters only as text.

const all = data.fans.series;
for (const series of all) {
  const name = series.ids.map((id, i) => data.fans.prefixes[i] + id).join(", ").slice(0, 200) || data.fans.target;
  // Only a column's name gets a capital, and never an id.
  series.name = data.fans.prefixes[0] ? name[0].toUpperCase() + name.slice(1) : name;
}
const [PAGE, FOLDED_ROWS] = [12, 8];
const view = { picked: data.fans.featured.typical ?? 0, column: "ours", descending: true, shown: PAGE };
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

// A long table shows its first rows, and a button that says how many there are.
function fold(table, folded = table.classList.contains("folded")) {
  const [count, button] = [table.tBodies[0].rows.length, table.nextElementSibling];
  table.classList.toggle("folded", folded);
  button.hidden = count <= FOLDED_ROWS;
  button.textContent = folded ? `Show all ${fixed(count, 0)} rows` : "Show fewer";
  button.setAttribute("aria-expanded", !folded);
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
  return { times, actual, fans, decimals, rows: rows.filter((row) => row[1] !== null) };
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
  fold(byId("forecast"));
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

function download(name, text) {
  const href = URL.createObjectURL(new Blob(["\ufeff", text], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
}

function forecastCsv() {
  // As in forecast.csv, text that a spreadsheet would run gets an apostrophe.
  const quoted = (text) => `"${(/^\s*[=+\-@]/.test(text) && Number.isNaN(Number(text)) ? "'" : "") + text.replaceAll('"', '""')}"`;
  const rows = all.flatMap((series) => unpack(series).rows.map((row) => [...series.ids.map(quoted), ...row].join()));
  return [[...data.fans.keys.map(quoted), "q0.1,q0.5,q0.9,mean"].join(), ...rows, ""].join("\r\n");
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
    return [button, ...all[i].scores.map((score) => fixed(score, 2)), change ? `${change < Infinity ? `${fixed(100 * change, change < 0.01 ? 1 : 0)}% ` : ""}${words}` : "same"];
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
byId("download").addEventListener("click", () => download("forecast-rounded.csv", forecastCsv()));
byId("download-totals")?.addEventListener("click", () => download("forecast_totals.csv", data.totals));
// MLflow shows the page in a sandbox that blocks downloads, and lists the files beside it.
for (const button of document.querySelectorAll("[id^=download]")) button.hidden = window.top !== window;
byId("command")?.addEventListener("focus", ({ target }) => getSelection().selectAllChildren(target));
for (const table of document.querySelectorAll(".folds")) {
  const button = Object.assign(document.createElement("button"), { type: "button", className: "link" });
  button.addEventListener("click", () => {
    fold(table, !table.classList.contains("folded"));
    if (table.classList.contains("folded")) button.scrollIntoView({ block: "nearest" });
  });
  table.after(button);
  fold(table, true);
}
if (byId("ranking")) {
  const rankWith = (change) => () => { Object.assign(view, change()); rank(); };
  for (const id of ["ranking-filter", "only-lost"]) byId(id).addEventListener("input", rankWith(() => ({ shown: PAGE })));
  byId("more").addEventListener("click", () => {
    const firstNew = view.shown;
    view.shown *= 4;
    rank();
    byId("ranking").tBodies[0].rows[firstNew].querySelector("button").focus();
  });
  for (const button of byId("ranking").tHead.querySelectorAll("button")) {
    button.addEventListener("click", rankWith(() => (
      { column: button.value, descending: view.column === button.value ? !view.descending : button.value !== "name" }
    )));
  }
  rank();
}
// A link within the page would leave MLflow's frame blank.
document.querySelector("[data-goto]")?.addEventListener("click", ({ target }) => {
  byId(target.dataset.goto).focus();
  byId(target.dataset.goto).scrollIntoView();
});

const draw = () => Promise.all([pick(view.picked), ...(data.horizon ? drawScores() : []), data.attention && drawAttention(), ...drawSearch()]);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
// Each chart is drawn again in the colours of paper and at its size there, so that its labels are not scaled down.
matchMedia("print").addEventListener("change", async ({ matches }) => {
  await draw();
  for (const box of document.querySelectorAll(".js-plotly-plot")) {
    if (box.clientWidth) Plotly.relayout(box, matches ? { width: box.clientWidth } : { width: null, autosize: true });
  }
});

listSeries();
draw().then(() => document.body.classList.add("drawn"));
