// Draws report.html from the JSON that page.py wrote: an overview of the cases that pass the
// filter, and the details of the chosen one. A case's rank is its index in `run.cases`.
const run = JSON.parse(find("#data").textContent);
run.cases.forEach((item, rank) => (item.rank = rank)); // the worst come first

const SIGNS = { pass: "✓", fail: "✕", error: "!", inconclusive: "?", known: "!", skipped: "–" };
// The rows shown at first. A choice: the overview stays short, and more are a click away.
const OVERVIEW_ROWS = 20;
const TABLE_ROWS = 100;
const times = (value) => `${value.toFixed(3)}x`;
const milliseconds = (value) => `${rounded(value)} ms`;
const distance = ({ standing }) => (standing?.target ? standing.ratio / standing.target - 1 : null);

// Each has a title, the value that it sorts by, and how that is shown. Empty ones are left out.
const COLUMNS = [
  ["Case", (c) => c.id, (_, c) => chooser(c, c.id)],
  ["Verdict", (c) => c.rank, (_, c) => html("span", { class: "toned" }, `${SIGNS[c.verdict]} ${c.verdict}`)],
  ["Results", (c) => c.results, String],
  ["Time over limit", distance, (d) => `${d > 0 ? "+" : ""}${(d * 100).toFixed(1)}%`],
  ["Speedup", (c) => c.speedup, times],
  ["Latency", (c) => c.abs_latency, milliseconds],
  ["Memory", (c) => c.dynamo_peak_mem, size],
  ["Breaks", (c) => c.breaks, String],
  ["Compile", (c) => c.compile, (seconds) => `${seconds.toFixed(1)} s`],
].filter(([, key], index) => index < 2 || run.cases.some((c) => key(c) != null));
const state = {
  column: 1, // the one that sorts the table
  direction: 1, // or -1, for descending
  chosen: run.cases[run.causes[0]?.cases[0] ?? 0],
  origin: null, // the element to which Escape returns
};

// Returns a button that shows the case's details. Its text may wrap after a slash or a comma.
function chooser(item, text) {
  const click = () => {
    state.chosen = item;
    drawDetail();
    state.origin = document.activeElement;
    find("#detail").focus();
  };
  const parts = text.split(/(?<=[/,])/).map((part) => [part, html("wbr")]);
  return html("button", { type: "button", click }, parts);
}

const caseRow = (item, ...cells) =>
  html("tr", { class: item.verdict, "data-rank": item.rank }, cells.map((cell) => html("td", {}, cell)));

function visibleCases() {
  const words = find("#filter").value.toLowerCase().split(/\s+/);
  const verdict = find("#verdict").value;
  const [, key] = COLUMNS[state.column];
  const compare = (a, b) => {
    if (a == null && b == null) return 0;
    if (a == null) return 1; // empty cells stay last, in either direction
    if (b == null) return -1;
    if (a < b) return -state.direction;
    return a > b ? state.direction : 0;
  };
  return run.cases
    .filter((c) => !verdict || c.verdict === verdict)
    .filter((c) => words.every((word) => `${c.id} ${c.status}`.toLowerCase().includes(word)))
    .sort((a, b) => compare(key(a), key(b)));
}

function show(section, isWanted, draw) {
  find(section).hidden = !isWanted;
  find(`${section} .scroll`).replaceChildren(...(isWanted ? draw() : []));
}

function changeChart(cases) {
  const axis = changeAxis(cases.map((c) => c.standing));
  const headings = ["Case", axis.heading, "Time", "Of"].map((title) => html("th", {}, title));
  const row = (c) => caseRow(c, chooser(c, c.id), axis.draw(c.standing), times(c.standing.ratio), c.standing.against);
  return pagedTable(headings, cases, row, OVERVIEW_ROWS);
}

function grid(cases) {
  const ranks = new Set(cases.map((c) => c.rank));
  const cell = (rank) => {
    if (!ranks.has(rank)) return html("td");
    const item = run.cases[rank];
    const button = chooser(item, `${SIGNS[item.verdict]} ${item.cell}`);
    return html("td", { class: `${item.verdict} toned` }, button);
  };
  const headings = ["Model", ...run.columns].map((title) => html("th", {}, title));
  const rows = run.grid.filter(([, cells]) => cells.some((rank) => ranks.has(rank)));
  return pagedTable(headings, rows, ([title, cells]) => html("tr", {}, html("td", {}, title), cells.map(cell)), OVERVIEW_ROWS);
}

// Lists each cause that one of the cases has, with a button for its worst case.
function causeList(cases) {
  const ranks = new Set(cases.map((c) => c.rank));
  const entry = ({ title, findings, cases: [worst] }) =>
    html(
      "div", { class: `finding ${findings[0][0]}` },
      chooser(run.cases[worst], title),
      findings.map(([, message]) => html("div", {}, prose(message))),
    );
  const shown = run.causes.filter((cause) => cause.cases.some((rank) => ranks.has(rank)));
  const rest = shown.length - OVERVIEW_ROWS;
  const more = rest > 0 ? [html("p", { class: "hint" }, `And ${rest} more, among the cases below.`)] : [];
  return [...shown.slice(0, OVERVIEW_ROWS).map(entry), ...more];
}

function caseTable(cases) {
  const headings = COLUMNS.map(([title], index) => {
    const click = () => {
      state.direction = state.column === index ? -state.direction : 1;
      state.column = index;
      drawOverview();
      find("#cases [aria-sort] button").focus();
    };
    const direction = state.direction > 0 ? "ascending" : "descending";
    const order = state.column === index ? direction : null;
    return html("th", { "aria-sort": order }, html("button", { type: "button", click }, title));
  });
  const row = (c) => caseRow(c, ...COLUMNS.map(([, key, spell]) => (key(c) == null ? "" : spell(key(c), c))));
  return pagedTable(headings, cases, row, TABLE_ROWS);
}

function drawOverview() {
  const cases = visibleCases();
  const timed = cases.filter((c) => c.standing?.ratio);
  find("#shown").textContent = `${cases.length} of ${run.cases.length} cases`;
  const causes = causeList(cases);
  show("#causes", causes.length, () => causes);
  show("#changes", timed.length, () => changeChart(timed));
  show("#grid", cases.length && run.columns.length > 1, () => grid(cases));
  show("#cases", true, () => caseTable(cases));
  markChosen();
}

function markChosen() {
  for (const row of document.querySelectorAll("tr[data-rank]")) {
    row.classList.toggle("chosen", Number(row.dataset.rank) === state.chosen.rank);
  }
}

function trends(item) {
  const of = (name, read, spell) => {
    const past = item.history.map((revision) => [`${revision.date} ${revision.commit}`, read(revision)]);
    return trend(name, [...past, ["this run", read(item)]], spell);
  };
  const charts = [
    of("Speedup", (r) => r.speedup, times),
    of("Latency", (r) => r.abs_latency, milliseconds),
    of("Memory", (r) => r.dynamo_peak_mem, size),
    ...Object.keys(item.scores).map((name) => of(name, (r) => r.scores[name], (value) => rounded(value, 5))),
  ].filter(Boolean);
  if (!charts.length) return null;
  const span = `The baseline's commits since ${item.history[0].date}, and then this run.`;
  return [...charts, html("p", { class: "hint" }, span)];
}

function drawDetail() {
  const item = state.chosen;
  find("#detail").hidden = !item;
  if (!item) return;
  const part = (title, content) => (content ? [html("h3", {}, title), content] : null);
  const list = (lines) => {
    if (!lines.length) return null;
    return html("ul", { class: "hint" }, lines.map((line) => html("li", {}, prose(line))));
  };
  const finding = ([effect, message, ...reasons]) => {
    const hint = html("div", { class: "hint" }, prose(reasons.filter(Boolean).join("\n")));
    return html("div", { class: `finding ${effect}` }, prose(message), hint);
  };
  find("#detail").replaceChildren(
    html(
      "div", {},
      html("h2", {}, item.id),
      html("p", { class: `${item.verdict} toned` }, item.status === "pass" ? item.verdict : `${item.verdict}: ${item.status}`),
      item.findings.map(finding),
      part("Error against the base, along the model's depth", depthChart(item.depth)),
      item.steps.length ? html("pre", {}, item.steps.join("\n")) : null,
      part("Metrics", list(Object.entries(item.scores).map(([name, value]) => `${name}: ${rounded(value, 5)}`))),
      part("Training, by step", trainingCurves(item.curves, item.first_other_step)),
      part("Time per iteration", distributions(item.times)),
      part("Error against tolerance", errorBars(item.errors)),
      part("History", trends(item)),
      part("The end of its log", item.log ? html("pre", {}, item.log) : null),
      part("Not gated", list(item.ungated)),
    ),
  );
  markChosen();
}

// Returns the element to which a key moves the focus, if any.
function focusTarget({ key, target }) {
  const row = target.closest("tr");
  if (key === "ArrowDown") return row?.nextElementSibling?.querySelector("button");
  if (key === "ArrowUp") return row?.previousElementSibling?.querySelector("button");
  const isTyping = target === find("#filter");
  if (isTyping) return null;
  if (key === "/") return find("#filter");
  if (key === "Escape") return state.origin;
  return null;
}

function onKey(event) {
  const next = focusTarget(event);
  if (next) {
    event.preventDefault();
    next.focus();
  }
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const root = document.documentElement.dataset;
  root.theme = (root.theme ?? system) === "dark" ? "light" : "dark";
}

document.title = run.headline;
fill(find("#headline"), { class: run.verdict }, [run.headline]);
find("#tally").append(...prose(run.tally));
find("#notes").append(...run.notes.map((note) => html("li", {}, prose(note))));
find("#footer").append(run.footer.join(" "));
for (const verdict of new Set(run.cases.map((c) => c.verdict))) {
  find("#verdict").append(html("option", {}, verdict));
}
find(".controls").addEventListener("input", drawOverview);
find("#theme").addEventListener("click", switchTheme);
document.addEventListener("keydown", onKey);
drawOverview();
drawDetail();
