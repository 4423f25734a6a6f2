const MAX_ROWS = 2000;
const { classes, strategies, recommended, bins, noun, unit, csv } = JSON.parse(byId("data").textContent);
const ranked = classes.filter((row) => row.objects).sort((a, b) => b.objects - a.objects);
const unused = classes.filter((row) => !row.objects);
// All that the reader has chosen. The page is drawn from it, and so are the controls.
const state = {
  strategy: recommended, column: 1, direction: -1, filter: "", theme: "",
  isLog: ranked.length > 0 && ranked[0].objects > 200 * ranked.at(-1).objects,
};

const number = (value) => value.toLocaleString("en");
const percent = (share) => `${number(Number((100 * share).toPrecision(3)))}%`;
const chosen = () => strategies.find((each) => each.name === state.strategy);
const shuffled = strategies.find((each) => each.name === "shuffle");
const natural = (row) => shuffled.share[row.label];
const inEpoch = (row) => chosen().share[row.label];
const gain = (row) => inEpoch(row) / natural(row);
const counted = (count, word) => `${number(count)} ${word}${count === 1 ? "" : "s"}`;
const heading = (word) => `${word[0].toUpperCase()}${word.slice(1)}s`;

// Those without `format` are text. A column that no class has a value for is left out.
const columns = [
  { title: "Class", value: (row) => row.name },
  { title: heading(unit), value: (row) => row.objects, format: number },
  { title: heading(noun), value: (row) => row.items, format: number },
  { title: "Natural", value: natural, format: percent },
  { title: "In the epoch", value: inEpoch, format: percent },
  { title: "Gain", value: gain, format: (value) => `${value.toFixed(2)}×` },
  { title: "Median size", value: (row) => row.side, format: (value) => `${value} px` },
  { title: "No anchor", value: (row) => row.unmatched, format: percent },
  { title: "Most often with", value: (row) => row.partner },
].filter((column, index) => index < 2 || ranked.some((row) => column.value(row) !== undefined));

function drawCharts() {
  if (!ranked.length) return;
  const names = ranked.map((row) => row.name), { isLog } = state;
  const hint = "Point at a column for its figures.";
  drawColumns(byId("tail-chart"), {
    series: [{ values: ranked.map((row) => row.objects), style: "strong" }],
    names, isLog, hint, tick: number,
    describe: (n) => `${names[n]}: ${counted(ranked[n].objects, unit)} in ${counted(ranked[n].items, noun)}`,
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
  const pictures = row.crops.map(([src, title]) =>
    element("button", { type: "button", class: "thumbnail", tabindex: -1 },
      element("img", { src, title, alt: `class ${row.name}` })));
  return element("figure", {}, element("figcaption", {}, row.name), element("div", {}, ...pictures));
}

// Case, accents and what joins the words do not matter: "traffic light" finds Traffic_Light.
const wordsOf = (text) => text.normalize("NFKD").replace(/[\u0300-\u036f]/g, "").toLowerCase().split(/[\s_-]+/);

function passesFilter(row) {
  const name = wordsOf(row.name).join("");
  return wordsOf(state.filter).every((word) => name.includes(word));
}

function drawClasses() {
  const shown = ranked.filter(passesFilter).sort(compare).slice(0, MAX_ROWS);
  byId("class-table").tBodies[0].replaceChildren(...shown.map(tableRow));
  byId("gallery")?.replaceChildren(...shown.filter((row) => row.crops).map(examples));
  // The gallery is one stop for the Tab key. In the viewer, the arrow keys reach the others.
  document.querySelector("#gallery button")?.removeAttribute("tabindex");
  byId("class-count").textContent =
    `${number(shown.length)} of ${number(ranked.length)} classes in use. The epoch is that of the strategy ${state.strategy}.`;
  headings.forEach((cell, index) => {
    if (index !== state.column) cell.removeAttribute("aria-sort");
    else cell.setAttribute("aria-sort", state.direction > 0 ? "ascending" : "descending");
  });
  if (!unused.length) return;
  const box = byId("unused"), names = unused.filter(passesFilter).slice(0, MAX_ROWS);
  const part = names.length < unused.length ? `${number(names.length)} of ` : "";
  box.firstChild.textContent = `Unused classes: ${part}${number(unused.length)}`;
  box.lastChild.replaceChildren(...names.map((row) => element("li", {}, row.name)));
  box.open = names.length > 0 && (names.length <= 20 || !shown.length);
}

// Another order or filter is read from its start.
function drawClassesAnew() {
  drawClasses();
  for (const list of document.querySelectorAll(".tall")) list.scrollTop = 0;
}

function drawControls() {
  for (const node of document.querySelectorAll("[data-strategy]")) {
    const isChosen = node.dataset.strategy === state.strategy;
    if (node.tagName === "BUTTON") node.setAttribute("aria-pressed", isChosen);
    else node.classList.toggle("chosen", isChosen);
  }
  byId("strategy-note")?.replaceChildren(element("code", {}, chosen().code), ` ${chosen().does}.`);
  byId("code-name").textContent = state.strategy;
  byId("cost").textContent = chosen().cost;
  byId("program").textContent = chosen().program;
  if (byId("filter").value !== state.filter) byId("filter").value = state.filter;
  if (ranked.length) byId("log").checked = state.isLog;
  document.documentElement.style.colorScheme = state.theme;
}

// The history keeps the choices, so that Back and Reload bring them back.
function remember() {
  try {
    history.replaceState(state, "");
  } catch {
    // Browsers refuse this in some frames, and when it is done too often. The page still works.
  }
}

function change(choices, ...drawings) {
  Object.assign(state, choices);
  drawControls();
  for (const draw of drawings) draw();
  remember();
}

const headings = columns.map(({ title, format }, index) => {
  const button = element("button", { type: "button" }, title);
  button.onclick = () => {
    const direction = index === state.column ? -state.direction : format ? -1 : 1;
    change({ column: index, direction }, drawClassesAnew);
  };
  return element("th", format ? { scope: "col" } : { scope: "col", class: "left" }, button);
});
byId("class-table").tHead.rows[0].append(...headings);
for (const button of document.querySelectorAll("button[data-strategy]")) {
  button.onclick = () => change({ strategy: button.dataset.strategy }, drawCharts, drawClasses);
}
byId("filter").oninput = (event) => change({ filter: event.target.value }, drawClassesAnew);
byId("log")?.addEventListener("change", (event) => change({ isLog: event.target.checked }, drawCharts));
byId("download")?.addEventListener("click", () => download(csv, "problems.csv"));
byId("theme").onclick = () => {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  change({ theme: (state.theme || system) === "dark" ? "light" : "dark" });
};
window.onresize = drawCharts;
window.onhashchange = remember;

// The file may have been written anew since the choices were made.
const saved = history.state;
const fits = saved && columns[saved.column] && strategies.some((each) => each.name === saved.strategy);
change(fits ? saved : {}, drawCharts, drawClasses);
