"use strict";
// The page's charts, drawn by plotly.js. It reads a few HTML tags in labels, so users' text enters through `plain`.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("page-data").textContent);
const color = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const range = (first, length) => Array.from({ length }, (_, i) => first + i);
const plain = (text) => text.replace(/[&<>%{]/g, (character) => `&#${character.charCodeAt(0)};`);
const bytesOf = (base64) => Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));

// The library is stored compressed, to leave room for the series. The page's policy lets it run by its hash.
const libraryLoaded = new Response(
  new Blob([bytesOf(byId("library").textContent)]).stream().pipeThrough(new DecompressionStream("gzip")),
).text().then((text) => document.head.append(Object.assign(document.createElement("script"), { text })));

async function chart(id, traces, { xaxis = {}, yaxis = {}, ...layout } = {}) {
  await libraryLoaded;
  const axis = { automargin: true, gridcolor: color("rule"), zeroline: false, fixedrange: true };
  await Plotly.react(byId(id), traces, {
    margin: { l: 8, r: 12, t: 8, b: 8 },
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: color("soft") },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
    paper_bgcolor: color("paper"),
    plot_bgcolor: color("paper"),
    hovermode: "x unified",
    dragmode: false,
    xaxis: { ...axis, showgrid: false, ticks: "outside", ...xaxis },
    yaxis: { ...axis, exponentformat: "SI", ...yaxis },
    ...layout,
  }, { responsive: true, displayModeBar: false });
}

const line = (name, x, y, tint, more = {}) => ({
  name, x, y, mode: x.length > 1 ? "lines" : "markers", line: { color: color(tint), width: 2 }, ...more,
});
// Whole numbers only, also on an axis of two or three.
const counting = (title, count) => ({ title: { text: title }, dtick: count < 8 ? 1 : undefined, tickformat: "d" });

function drawFan({ times, actual, fans, decimals }) {
  const format = `,.${decimals}f`;
  const traces = [line("Actual", times.slice(0, actual.length), actual, "ink", { mode: "lines+markers", marker: { size: 3 }, zorder: 1 })];
  fans.forEach(({ origin, low, median, high, isFuture }, i) => {
    const [x, tint, name] = [times.slice(origin, origin + low.length), isFuture ? "model" : "test", isFuture ? "Forecast" : "Backtest"];
    const edge = { line: { width: 0 }, showlegend: false, hoverinfo: "skip", legendgroup: name };
    // A band of one step would have no area, so it is a bar.
    const bar = { type: "data", array: [high[0] - median[0]], arrayminus: [median[0] - low[0]], color: color(tint) };
    if (x.length > 1) traces.push(line("", x, low, tint, edge), line("", x, high, tint, { ...edge, fill: "tonexty", fillcolor: `${color(tint)}33` }));
    traces.push(line(`${name}, with its 80% interval`, x, median, tint, {
      legendgroup: name,
      showlegend: fans[i - 1]?.isFuture !== isFuture,
      customdata: low.map((value, step) => [value, high[step]]),
      hovertemplate: `${name}: %{y:${format}} (%{customdata[0]:${format}} to %{customdata[1]:${format}})<extra></extra>`,
      ...(x.length > 1 ? {} : { error_y: bar }),
    }));
  });
  return chart("fan", traces, { xaxis: { type: data.fans.dated ? "date" : "linear" }, yaxis: { hoverformat: format } });
}

function drawScores() {
  const tints = { chosen: "model", untuned: "untuned", seasonal_naive: "ink", last_value: "other" };
  const lines = data.horizon.map(({ model, name, y }) => line(name, range(1, y.length), y, tints[model]));
  const { promised, achieved, uncalibrated } = data.coverage;
  const [share, dots] = [{ tickformat: ".0%", hoverformat: ".1%", range: [0, 1] }, { mode: "lines+markers" }];
  return [
    chart("horizon", lines, {
      xaxis: counting(`${data.steps} ahead`, data.fans.horizon),
      yaxis: { title: { text: data.metric }, rangemode: "tozero", hoverformat: ",.4~r" },
    }),
    chart("coverage", [
      line("", [0, 1], [0, 1], "other", { line: { color: color("other"), width: 1, dash: "dot" }, showlegend: false, hoverinfo: "skip" }),
      line("The model", promised, achieved, "model", { ...dots, zorder: 1 }),
      ...(uncalibrated ? [line("Before calibration", promised, uncalibrated, "other", dots)] : []),
    ], { xaxis: { ...share, title: { text: "Promised" } }, yaxis: { ...share, title: { text: "Achieved" } } }),
  ];
}

function drawAttention() {
  const { lags, weights } = data.attention;
  return chart("attention", [line("Attention", lags, weights, "model", { fill: "tozeroy" })], {
    xaxis: { ...counting(`${data.steps} before the forecast`, lags.length), autorange: "reversed" },
    yaxis: { tickformat: ".1~%" },
  });
}

function drawSearch() {
  const looks = { chosen: ["In the model", "model"], complete: ["Complete", "other"], pruned: ["Pruned", "test"] };
  const kinds = Object.entries(looks).map(([kind, look]) => [data.trials.filter((trial) => trial.kind === kind), ...look]);
  // One trial that blew up would flatten all the others, so the axis may end below it.
  const values = data.trials.flatMap((trial) => [trial.value, ...trial.curve]).filter((y) => y !== null).sort((a, b) => a - b);
  const most = 3 * values[Math.floor((values.length - 1) / 2)];
  const yaxis = values[0] > 0 && values.at(-1) > most ? { range: [0.9 * values[0], most] } : {};
  const layout = (title, count) => ({ xaxis: counting(title, count), yaxis, hovermode: "closest" });
  const curves = kinds.map(([trials, name, tint]) => {
    const joined = (part) => trials.flatMap((trial) => [...part(trial), null]);
    const text = joined((trial) => trial.steps.map(() => `Trial ${trial.number}`));
    return line(name, joined((trial) => trial.steps), joined((trial) => trial.curve), tint, { mode: "lines+markers", marker: { size: 4 }, text, hoverinfo: "text+y" });
  });
  const dots = kinds.map(([trials, name, tint]) => line(name, trials.map((trial) => trial.number), trials.map((trial) => trial.value), tint, {
    mode: "markers", marker: { size: 9 }, hoverinfo: "text+y", text: trials.map((trial) => [`Trial ${trial.number}`, ...trial.params].map(plain).join("<br>")),
  }));
  const epochs = data.trials.reduce((count, trial) => Math.max(count, trial.steps.at(-1) ?? 0), 0);
  return [chart("curves", curves, layout("Epoch", epochs)), byId("history") && chart("history", dots, layout("Trial", data.trials.at(-1).number))];
}
