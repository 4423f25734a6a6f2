"use strict";

const byId = (id) => document.getElementById(id);

// Names only ever go in as text nodes, so they cannot become markup.
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const element = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);
const shape = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// The axis for these values: its ticks, and a value's height from 0 to 1.
function axisFor(values, isLog) {
  const most = values.reduce((a, b) => Math.max(a, b), 0) || 1;
  const ticks = [];
  if (isLog) {
    const least = values.reduce((a, b) => (b > 0 ? Math.min(a, b) : a), most);
    const low = Math.floor(Math.log10(least)) - 0.25, high = Math.log10(most) + 0.05;
    for (let power = Math.ceil(low); power <= high; power++) ticks.push(10 ** power);
    return { ticks, height: (value) => (value > 0 ? (Math.log10(value) - low) / (high - low) : 0) };
  }
  const unit = 10 ** Math.floor(Math.log10(most / 5));
  const step = [1, 2, 5, 10].map((n) => n * unit).find((n) => most / n <= 5);
  const count = Math.ceil(most / step);
  for (let n = 0; n <= count; n++) ticks.push(n * step);
  return { ticks, height: (value) => value / (count * step) };
}

// Draws columns at the figure's own width, so that text stays readable on a phone. Each of
// `series` is {values, style, from, to}, where from and to are its part of a column's slot.
// `describe(index)` is shown for the column under the pointer.
function drawColumns(figure, { series, names, tick, describe, hint, isLog = false, rule }) {
  const width = figure.clientWidth, top = 8, tall = 210, count = names.length;
  const axis = axisFor(series.flatMap((each) => each.values), isLog);
  const left = Math.max(52, ...axis.ticks.map((value) => 7 * tick(value).length + 8));
  const slot = (width - left) / count;
  const shown = names.map((name) => (name.length > 18 ? `${[...name].slice(0, 17).join("")}…` : name));
  const longest = shown.reduce((most, name) => Math.max(most, name.length), 0) * 6.5;
  const isNamed = slot >= 13, isTurned = isNamed && longest > slot - 4;
  const bottom = top + tall, height = bottom + (isTurned ? longest + 14 : 22);
  const y = (value) => bottom - axis.height(value) * tall;
  const svg = shape("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": hint });

  for (const value of axis.ticks) {
    const at = y(value);
    svg.append(shape("line", { x1: left, x2: width, y1: at, y2: at }));
    svg.append(shape("text", { x: left - 6, y: at + 4, "text-anchor": "end" }, tick(value)));
  }
  for (const { values, style, from = 0.1, to = 0.9 } of series) {
    // Columns too thin to tell apart fill their slots, and the later series is then a line of marks.
    const isDense = slot < 5, isMarks = isDense && values !== series[0].values;
    const [start, end] = isDense ? [0, Math.max(1, 1.5 * isMarks / slot)] : [from, to];
    const columns = values.map((value, index) => {
      const x = left + (index + start) * slot, wide = (end - start) * slot;
      return value > 0 ? `M${x},${y(value)}h${wide}${isMarks ? "v2" : `V${bottom}`}h${-wide}z` : "";
    });
    svg.append(shape("path", { d: columns.join(""), class: style }));
  }
  if (rule) svg.append(shape("line", { x1: left, x2: width, y1: y(rule), y2: y(rule), class: "even" }));
  if (isNamed) {
    shown.forEach((name, index) => {
      const x = left + (index + 0.5) * slot;
      const place = isTurned
        ? { transform: `translate(${x + 4},${bottom + 6}) rotate(-90)`, "text-anchor": "end" }
        : { x, y: bottom + 16, "text-anchor": "middle" };
      svg.append(shape("text", place, name));
    });
  } else {
    svg.append(shape("text", { x: left, y: bottom + 16 }, shown[0]));
    svg.append(shape("text", { x: width, y: bottom + 16, "text-anchor": "end" }, shown[count - 1]));
  }

  const cursor = shape("rect", { class: "cursor", y: top, height: tall, width: 0 });
  const caption = element("figcaption", {}, hint);
  svg.append(cursor);
  svg.onpointermove = svg.onpointerdown = (event) => {
    const x = event.clientX - svg.getBoundingClientRect().left - left;
    const index = Math.min(Math.max(Math.floor(x / slot), 0), count - 1);
    fill(cursor, { x: left + index * slot, width: Math.max(slot, 2) }, []);
    caption.textContent = describe(index);
  };
  figure.replaceChildren(svg, caption);
}
