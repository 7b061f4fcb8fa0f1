// The page's charts, from the data that render.py and fan_charts.py embed.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("page-data").textContent);
const color = (name) => `var(--${name})`;
const steps = (first, length) => Array.from({ length }, (_, i) => first + i);
const percent = (share) => `${show(100 * share, 0.1)}%`;
let picked = data.fans.featured.typical ?? 0;

function unpack(series) {
  const bytes = Uint8Array.from(atob(series.values), (character) => character.charCodeAt(0));
  const view = new DataView(bytes.buffer);
  const codes = steps(0, bytes.length / 2).map((i) => view.getUint16(2 * i, true));
  return codes.map((code) => (code === data.fans.missing ? null : series.low + code * series.step));
}

function drawFan() {
  const { horizon, season, levels, axes, featured } = data.fans;
  const series = data.fans.series[picked];
  const values = unpack(series);
  const actual = values.splice(0, series.history);
  const fans = series.origins.map((origin) => {
    const future = origin === series.history;
    const quantiles = levels.map(() => values.splice(0, horizon));
    return { origin, quantiles, title: future ? "Forecast" : "Backtest", color: color(future ? "model" : "test") };
  });
  const middle = (levels.length - 1) / 2;
  const layers = fans.toReversed().flatMap(({ origin, quantiles, title, color }) => {
    const x = steps(origin, horizon);
    const bands = steps(0, middle).map((i) => ({ x, color, y: quantiles.at(-1 - i), low: quantiles[i] }));
    bands[0].name = `${title}: ${middle > 1 ? "80% and 40% ranges" : "80% range"}`;
    return [...bands, { x, color, y: quantiles[middle], name: `${title}: median` }];
  });
  layers.push({ x: steps(0, actual.length), y: actual, color: color("ink"), width: 1.5, name: "Actual" });
  const exact = (value) => show(value, Math.max(series.step * 10, Math.abs(value) / 1000));
  const tip = (x) => {
    const lines = [axes[series.axis][x]];
    if (actual[x] != null) lines.push(`Actual: ${exact(actual[x])}`);
    for (const { origin, quantiles, title } of fans.filter((fan) => x >= fan.origin && x < fan.origin + horizon)) {
      const at = quantiles.map((quantile) => exact(quantile[x - origin]));
      lines.push(`${title}: ${at[middle]}`, `80% range: ${at[0]} to ${at.at(-1)}`);
    }
    return lines;
  };
  const marks = fans.map((fan, i) => [fan.origin - 0.5, fans[i - 1]?.title === fan.title ? "" : fan.title]);
  // Ticks fall whole seasons from the forecast's start where they can, so that like is compared with like.
  const xTicks = (fits) => {
    const least = Math.ceil((series.history + horizon) / fits);
    const stride = steps(least, least + 1).find((n) => n % season === 0 || season % n === 0) ?? least;
    return steps(0, series.history + horizon).filter((x) => (x - series.history) % stride === 0);
  };
  chart(byId("fan"), layers, { height: 320, xLabel: (x) => axes[series.axis][x], xTicks, marks, tip });
  byId("series-name").textContent = series.name;
  byId("series-score").textContent = series.scores
    ? `Test ${data.metric} ${show(series.scores[0], 0.01)}; seasonal naive ${show(series.scores[1], 0.01)}`
    : "";
  byId("series").value = picked;
  for (const [name, index] of Object.entries(featured)) byId(name).setAttribute("aria-pressed", index === picked);
}

function listSeries() {
  const wanted = byId("filter").value.toLowerCase();
  const found = data.fans.series.map((series, i) => [series.name, i]).filter(([name]) => name.toLowerCase().includes(wanted));
  byId("series").replaceChildren();
  for (const [name, i] of found) add(byId("series"), "option", { value: i }, name);
  return (found.find(([name]) => name.toLowerCase() === wanted) ?? found[0])?.[1];
}

function pick(index) {
  picked = index ?? picked;
  drawFan();
}

function drawScores() {
  const colors = { chosen: "model", untuned: "untuned", seasonal_naive: "ink", last_value: "other" };
  const lines = data.horizon.map(({ model, name, y }) => (
    { name, y, x: steps(1, y.length), color: color(colors[model] ?? "other"), width: model === "chosen" ? 2.5 : 1.2 }
  ));
  const tip = (x) => [`Step ${x}`, ...lines.filter(({ y }) => y[x - 1] !== null).map(({ name, y }) => `${name}: ${show(y[x - 1])}`)];
  chart(byId("horizon"), lines.toReversed(), { fromZero: true, xTitle: "Steps ahead", yTitle: data.metric, tip });

  const { promised: x, achieved, uncalibrated } = data.coverage;
  const layers = [{ x: [0, 1], y: [0, 1], color: color("other"), width: 1, dashed: true }];
  if (uncalibrated) layers.push({ x, y: uncalibrated, color: color("other"), width: 1.2, dots: true, name: "Before calibration" });
  layers.push({ x, y: achieved, color: color("model"), dots: true, name: "Chosen model" });
  chart(byId("coverage"), layers, {
    xTicks: () => [0, ...x, 1], xLabel: percent, yLabel: percent, xTitle: "Promised", yTitle: "Achieved",
    tip: (at) => [`Promised ${percent(at)}`, `Achieved ${percent(achieved[x.indexOf(at)] ?? at)}`],
  });
}

function drawAttention() {
  const x = data.attention.lags.map((lag) => -lag);
  const y = data.attention.weights;
  chart(byId("attention"), [{ x, y, low: y.map(() => 0), color: color("model") }, { x, y, color: color("model") }], {
    height: 170, xLabel: (at) => String(-at), yLabel: (share) => `${show(100 * share, 0.01)}%`, xTitle: "Steps before the forecast",
    tip: (at) => [`${-at} steps before: ${percent(y[x.indexOf(at)])}`],
  });
}

function drawSearch() {
  const looks = {
    pruned: { name: "Pruned", color: color("test"), width: 1.2 },
    complete: { name: "Complete", color: color("other"), width: 1.2 },
    chosen: { name: "In the chosen model", color: color("model"), width: 2.2 },
  };
  const kinds = Object.entries(looks).map(([kind, look]) => [data.trials.filter((trial) => trial.kind === kind), look]);
  // One trial that blew up would flatten all the others; it is drawn at the top edge.
  const values = data.trials.map((trial) => trial.value).sort((a, b) => a - b);
  const most = values[0] > 0 ? 3 * values[Math.floor((values.length - 1) / 2)] : undefined;
  const curves = kinds.flatMap(([trials, look]) => trials.map((trial) => ({ ...look, x: trial.steps, y: trial.curve })));
  chart(byId("curves"), curves, { xTitle: "Epoch", most });
  if (!byId("history")) return;
  const layers = kinds.filter(([trials]) => trials.length).map(([trials, look]) => (
    { ...look, line: false, dots: true, x: trials.map((trial) => trial.number), y: trials.map((trial) => trial.value) }
  ));
  let best = Infinity;
  const y = data.trials.map((trial) => (best = Math.min(best, trial.kind === "pruned" ? best : trial.value)));
  layers.unshift({ x: data.trials.map((trial) => trial.number), y: y.map((at) => (at < Infinity ? at : null)), color: color("ink"), width: 1, name: "Best so far" });
  const tip = (x) => {
    const trial = data.trials.find((trial) => trial.number === x);
    return [`Trial ${x}: ${show(trial.value)}`, ...trial.params];
  };
  chart(byId("history"), layers, { xTitle: "Trial", most, tip });
}

function draw() {
  drawFan();
  if (data.horizon) drawScores();
  if (data.attention) drawAttention();
  drawSearch();
}

for (const [name, index] of Object.entries(data.fans.featured)) {
  byId(name).addEventListener("click", () => {
    byId("filter").value = "";
    listSeries();
    pick(index);
  });
}
byId("filter").addEventListener("input", () => pick(listSeries()));
byId("series").addEventListener("change", (event) => pick(Number(event.target.value)));
addEventListener("resize", draw);
listSeries();
draw();
