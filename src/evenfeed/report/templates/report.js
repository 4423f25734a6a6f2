const MOST_ROWS = 2000;
const byId = (id) => document.getElementById(id);
const { classes, strategies, recommended, bins, noun, unit } = JSON.parse(byId("data").textContent);
const ranked = classes.filter((row) => row.objects).sort((a, b) => b.objects - a.objects);
const total = ranked.reduce((sum, row) => sum + row.objects, 0);
const state = { strategy: recommended, column: 1, direction: -1 };

const number = (value) => value.toLocaleString("en");
const percent = (share) => `${number(Number((100 * share).toPrecision(3)))}%`;
const chosen = () => strategies.find((each) => each.name === state.strategy);
const natural = (row) => row.objects / (total || 1);
const inEpoch = (row) => chosen().share[row.label];
const gain = (row) => (row.objects ? inEpoch(row) / natural(row) : undefined);

// Those without `format` are text. A column that no class has a value for is left out.
const columns = [
  { title: "Class", value: (row) => row.name },
  { title: unit === "pixel" ? "Pixels" : "Objects", value: (row) => row.objects, format: number },
  { title: noun === "image" ? "Images" : "Items", value: (row) => row.items, format: number },
  { title: "Natural", value: natural, format: percent },
  { title: "In the epoch", value: inEpoch, format: percent },
  { title: "Gain", value: gain, format: (value) => `${value.toFixed(2)}×` },
  { title: "Median size", value: (row) => row.side, format: (value) => `${value} px` },
  { title: "No anchor", value: (row) => row.unmatched, format: percent },
  { title: "Most often with", value: (row) => row.partner },
].filter((column, index) => index < 2 || classes.some((row) => column.value(row) !== undefined));

function drawCharts() {
  if (!ranked.length) return;
  const names = ranked.map((row) => row.name), isLog = byId("log").checked;
  const hint = "Point at a column for its figures.";
  drawColumns(byId("tail-chart"), {
    series: [{ values: ranked.map((row) => row.objects), style: "strong" }],
    names, isLog, hint, tick: number,
    describe: (n) => `${names[n]}: ${number(ranked[n].objects)} ${unit}s in ${number(ranked[n].items)} ${noun}s`,
  });
  drawColumns(byId("share-chart"), {
    series: [
      { values: ranked.map(natural), style: "pale", to: 0.5 },
      { values: ranked.map(inEpoch), style: "strong", from: 0.5 },
    ],
    names, isLog, hint, tick: percent, rule: 1 / ranked.length,
    describe: (n) => `${names[n]}: ${percent(natural(ranked[n]))} of the data, ${percent(inEpoch(ranked[n]))} of the epoch`,
  });
  if (!bins.length) return;
  const pixels = (side) => number(Number(side.toFixed(side < 4 ? 1 : 0)));
  drawColumns(byId("size-chart"), {
    series: [
      { values: bins.map((bin) => bin.objects), style: "pale" },
      { values: bins.map((bin) => bin.unmatched), style: "alert" },
    ],
    names: bins.map((bin) => pixels(bin.from)), hint: `From this many pixels. ${hint}`, tick: number,
    describe: (n) => `${pixels(bins[n].from)} to ${pixels(bins[n].to)} px: ${number(bins[n].objects)} objects, ${number(bins[n].unmatched)} unmatched`,
  });
}

// Classes without a value come last, in either direction.
function compare(first, second) {
  const { value, format } = columns[state.column], a = value(first), b = value(second);
  if (a === undefined || b === undefined) return (a === undefined) - (b === undefined);
  return state.direction * (format ? a - b : a.localeCompare(b, "en", { numeric: true }));
}

function tableRow(row) {
  return element("tr", {}, ...columns.map(({ value, format }) =>
    element("td", format ? {} : { class: "left wrap" },
      value(row) === undefined ? "" : (format ?? String)(value(row)))));
}

function examples(row) {
  const pictures = row.crops.map(([src, title]) => element("img", { src, title, alt: row.name }));
  return element("figure", {}, element("figcaption", {}, row.name), element("div", {}, ...pictures));
}

function drawClasses() {
  const wanted = byId("filter").value.trim().toLowerCase();
  const rows = classes.filter((row) => row.name.toLowerCase().includes(wanted)).sort(compare);
  const shown = rows.slice(0, MOST_ROWS);
  byId("class-table").tBodies[0].replaceChildren(...shown.map(tableRow));
  byId("gallery")?.replaceChildren(...shown.filter((row) => row.crops).map(examples));
  byId("class-count").textContent =
    `${number(shown.length)} of ${number(classes.length)} classes. The epoch is that of ${state.strategy}.`;
  headings.forEach((heading, index) => {
    if (index !== state.column) heading.removeAttribute("aria-sort");
    else heading.setAttribute("aria-sort", state.direction > 0 ? "ascending" : "descending");
  });
}

function choose(name) {
  state.strategy = name;
  for (const node of document.querySelectorAll("[data-strategy]")) {
    const isChosen = node.dataset.strategy === name;
    if (node.tagName === "BUTTON") node.setAttribute("aria-pressed", isChosen);
    else node.classList.toggle("chosen", isChosen);
  }
  byId("strategy-note")?.replaceChildren(element("code", {}, chosen().code), ` ${chosen().does}.`);
  drawCharts();
  drawClasses();
}

const headings = columns.map(({ title, format }, index) => {
  const button = element("button", { type: "button" }, title);
  button.onclick = () => {
    state.direction = index === state.column ? -state.direction : format ? -1 : 1;
    state.column = index;
    drawClasses();
  };
  return element("th", format ? { scope: "col" } : { scope: "col", class: "left" }, button);
});
byId("class-table").tHead.rows[0].append(...headings);
for (const button of document.querySelectorAll("button[data-strategy]")) {
  button.onclick = () => choose(button.dataset.strategy);
}
byId("filter").oninput = drawClasses;
byId("theme").onclick = () => {
  const style = document.documentElement.style;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  style.colorScheme = (style.colorScheme || system) === "dark" ? "light" : "dark";
};
if (ranked.length) {
  byId("log").checked = ranked[0].objects > 200 * ranked.at(-1).objects;
  byId("log").onchange = window.onresize = drawCharts;
}
choose(recommended);
