"use strict";
// One SVG chart type for the whole page. Text only ever enters as a text node, so no name can become markup.

function add(parent, tag, attributes = {}, text = "") {
  const inSvg = tag === "svg" || parent instanceof SVGElement;
  const node = inSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return parent.appendChild(node);
}

// A number to the precision of `step`, or to four digits.
function show(value, step = Math.abs(value) / 1000) {
  if (!(step > 0)) return String(value);
  const digits = -Math.floor(Math.log10(step) + 1e-9);
  if (digits > 8 || Math.abs(value) >= 1e15) return value.toExponential(2);
  return value.toLocaleString("en-US", { maximumFractionDigits: Math.max(digits, 0), signDisplay: "negative" });
}

function roundTicks(low, high, count, smallest = 0) {
  if (!(high - low > Math.abs(high) * 1e-9)) high = low + (Math.abs(low) / 10 || 1);
  const rough = (high - low) / count;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max([1, 2, 5, 10].find((factor) => factor * power >= rough * 0.999) * power, smallest);
  const first = Math.floor(low / step + 1e-9);
  const length = Math.ceil(high / step - 1e-9) - first + 1;
  return { step, values: Array.from({ length: Math.max(length, 2) }, (_, i) => (first + i) * step) };
}

// Split the indices of `values` where one is missing, so that a gap in the data is a gap in the line.
function runs(values) {
  const found = [[]];
  values.forEach((value, i) => (value === null ? found.push([]) : found.at(-1).push(i)));
  return found.filter((run) => run.length);
}

// A layer has x, y, color and maybe: name (for the legend), low (makes a band), dots, line: false, dashed, width.
// Options: height, xTitle, yTitle, xLabel(x), yLabel(y), xTicks(how many fit), fromZero,
// most (cuts the y axis), marks, tip(x).
function chart(box, layers, options = {}) {
  box.replaceChildren();
  const xs = layers.flatMap((layer) => layer.x);
  const ys = layers.flatMap((layer) => [...layer.y, ...(layer.low ?? [])]).filter((y) => y !== null);
  if (!ys.length) return add(box, "p", { class: "note" }, "Nothing to draw.");
  const range = (values) => [values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))];
  const [[x0, x1], [lowest, highest]] = [range(xs), range(ys)];
  const ticks = roundTicks(options.fromZero ? 0 : lowest, Math.min(highest, options.most ?? Infinity), 6);
  const [y0, y1] = [ticks.values[0], ticks.values.at(-1)];
  const yLabels = ticks.values.map((y) => options.yLabel?.(y) ?? show(y, ticks.step));

  const [width, height] = [box.clientWidth, options.height ?? 240];
  const left = 12 + 7 * Math.max(...yLabels.map((label) => label.length)) + (options.yTitle ? 18 : 0);
  const [right, top, bottom] = [width - 16, 10, height - (options.xTitle ? 42 : 26)];
  const px = (x) => (x1 > x0 ? left + 6 + ((x - x0) / (x1 - x0)) * (right - left - 12) : (left + right) / 2);
  const py = (y) => bottom - ((Math.min(y, y1) - y0) / (y1 - y0)) * (bottom - top);
  const svg = add(box, "svg", { width, height, viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": box.id });
  const middle = { "text-anchor": "middle" };

  ticks.values.forEach((y, i) => {
    add(svg, "line", { x1: left, x2: right, y1: py(y), y2: py(y), stroke: "var(--rule)" });
    add(svg, "text", { x: left - 6, y: py(y) + 4, "text-anchor": "end" }, yLabels[i]);
  });
  const xLabel = options.xLabel ?? String;
  const room = 36 + 7 * xLabel(x1).length;
  const fits = Math.max((right - left) / room, 1);
  for (const x of options.xTicks?.(fits) ?? roundTicks(x0, x1, fits, 1).values) {
    if (x < x0 || x > x1) continue;
    add(svg, "line", { x1: px(x), x2: px(x), y1: bottom, y2: bottom + 4, stroke: "var(--other)" });
    add(svg, "text", { x: Math.min(px(x), width - 3.5 * xLabel(x).length), y: bottom + 18, ...middle }, xLabel(x));
  }
  if (options.xTitle) add(svg, "text", { x: (left + right) / 2, y: height - 6, ...middle }, options.xTitle);
  if (options.yTitle) add(svg, "text", { transform: `translate(12 ${bottom / 2}) rotate(-90)`, ...middle }, options.yTitle);
  for (const [x, label] of options.marks ?? []) {
    add(svg, "line", { x1: px(x), x2: px(x), y1: top, y2: bottom, stroke: "var(--other)", "stroke-dasharray": "2 4" });
    add(svg, "text", { x: Math.min(px(x) + 6, width - 7 * label.length), y: top + 14 }, label);
  }

  for (const layer of layers) drawLayer(svg, layer, px, py);
  const legend = add(box, "div", { class: "legend" });
  // The layer drawn last lies on top, and is named first.
  for (const [name, layer] of new Map(layers.filter((layer) => layer.name).reverse().map((layer) => [layer.name, layer]))) {
    const item = add(legend, "span");
    const shape = layer.low ? "height: 11px; opacity: .3" : layer.line === false ? "width: 9px; height: 9px; border-radius: 5px" : "";
    add(item, "i", { style: `background: ${layer.color}; ${shape}` });
    item.append(name);
  }
  if (options.tip) addTip(box, svg, [...new Set(xs)], px, [top, bottom], options.tip);
}

function drawLayer(svg, layer, px, py) {
  const { x, y, low, color } = layer;
  for (const run of runs(y)) {
    const points = (values) => run.map((i) => `${px(x[i]).toFixed(1)},${py(values[i]).toFixed(1)}`);
    if (low) {
      // A band of one step has no area, so it is drawn as a bar.
      const outline = { stroke: color, "stroke-width": run.length > 1 ? 0 : 10 };
      add(svg, "polygon", { points: [...points(y), ...points(low).reverse()].join(" "), fill: color, opacity: 0.18, ...outline });
      continue;
    }
    if (layer.line !== false) {
      const stroke = { stroke: color, "stroke-width": layer.width ?? 2, "stroke-dasharray": layer.dashed ? "5 4" : "none" };
      add(svg, "polyline", { points: points(y).join(" "), fill: "none", "stroke-linejoin": "round", ...stroke });
    }
    if (layer.dots || run.length === 1) {
      for (const i of run) add(svg, "circle", { cx: px(x[i]), cy: py(y[i]), r: layer.dots ? 4 : 2.5, fill: color });
    }
  }
}

function addTip(box, svg, xs, px, [top, bottom], describe) {
  const tip = add(box, "div", { class: "tip", hidden: "" });
  const rule = add(svg, "line", { y1: top, y2: bottom });
  svg.addEventListener("pointermove", (event) => {
    const at = event.clientX - svg.getBoundingClientRect().left;
    const x = xs.reduce((a, b) => (Math.abs(px(a) - at) <= Math.abs(px(b) - at) ? a : b));
    for (const [name, value] of [["x1", px(x)], ["x2", px(x)], ["stroke", "var(--other)"]]) rule.setAttribute(name, value);
    tip.textContent = describe(x).join("\n");
    tip.hidden = false;
    tip.style.left = `${px(x) < box.clientWidth / 2 ? px(x) + 10 : px(x) - tip.offsetWidth - 10}px`;
  });
  svg.addEventListener("pointerleave", () => {
    tip.hidden = true;
    rule.removeAttribute("stroke");
  });
}
