// Draws the charts of report.html, as SVG. Lengths are in pixels, and were chosen by eye.
const PLOT = 280; // the width of a row's interval
const PANEL = 420; // the width of a chart of the chosen case
const AXIS_MARGIN = 1.08; // the factor by which an axis goes past its last value
const TICKS = [2, 0.5, 10, 0.1, 100, 0.01, 5, 0.2, 1.5, 0.75, 1.25, 1.1, 0.9, 1.05, 0.95]; // best first
const TICK_SPACING = 40; // the least, so that labels don't touch
const MAX_PATH = 28; // characters of an output's or a submodule's path

// Returns a function from a value to its position. Values out of range go to the nearest end.
function logScale(low, high, width, start = 0) {
  const span = Math.log(high / low) || 1;
  return (value) => start + width * Math.min(1, Math.max(0, Math.log(value / low) / span));
}

const picture = (width, height, label, ...marks) =>
  svg("svg", { width, height, viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label }, marks);

const label = (x, y, text, anchor = "middle") => svg("text", { x, y, "text-anchor": anchor }, text);

const shortened = (path) => (path.length > MAX_PATH ? `…${path.slice(1 - MAX_PATH)}` : path);

const upright = (x, top, bottom, kind) => svg("line", { x1: x, x2: x, y1: top, y2: bottom, class: kind });

// Returns the axis that all rows share, and a function that draws a row's standing on it: a time
// as a multiple of another, with its interval and target.
// An interval that is wider than every estimate runs off its ends.
function changeAxis(standings) {
  const values = standings.flatMap((s) => [s.ratio, s.target ?? 1]);
  const low = values.reduce((a, b) => Math.min(a, b), 1) / AXIS_MARGIN;
  const high = values.reduce((a, b) => Math.max(a, b), 1) * AXIS_MARGIN;
  const x = logScale(low, high, PLOT);
  const ticks = [1];
  for (const tick of TICKS) {
    const isClear = ticks.every((other) => Math.abs(x(other) - x(tick)) > TICK_SPACING);
    if (tick > low && tick < high && isClear) ticks.push(tick);
  }
  return {
    heading: picture(PLOT, 14, "Time, as a multiple", ticks.map((t) => label(x(t), 11, `${t}x`))),
    draw: ({ ratio, low, high, target }) =>
      picture(
        PLOT, 18, `${rounded(low)}x to ${rounded(high)}x, target ${target ? `${rounded(target)}x` : "none"}`,
        ticks.map((tick) => upright(x(tick), -5, 23, "rule")),
        svg("rect", { x: x(low), y: 6, width: Math.max(1, x(high) - x(low)), height: 6, rx: 3, class: "wash" }),
        target && upright(x(target), 1, 17, "target"),
        svg("circle", { cx: x(ratio), cy: 9, r: 4, class: "mark" }),
      ),
  };
}

// Draws a histogram for each of the two `sides`, which are [name, sorted times in ms].
function distributions(sides) {
  const all = sides.flatMap(([, times]) => times).sort((a, b) => a - b);
  if (!all.length) return null;
  // The slowest few blocks were interrupted, and would squeeze the rest into a corner.
  const high = all[Math.floor(all.length * 0.98)] * 1.01;
  const low = all[0] / 1.01;
  const bins = 60;
  const width = PANEL / bins;
  const height = 56;
  const bin = logScale(low, high, bins - 0.01); // so that `high` falls in the last bin
  const rows = sides.map(([name, times], index) => {
    const counts = Array(bins).fill(0);
    for (const time of times) counts[Math.floor(bin(time))] += 1;
    const tallest = Math.max(1, ...counts);
    const floor = (index + 1) * height;
    const bars = counts.map((count, at) => {
      const length = (count / tallest) * (height - 20);
      return svg("rect", { x: at * width, y: floor - length, width: width - 1, height: length, class: "mark" });
    });
    const median = times.length ? `: median ${rounded(times[Math.floor(times.length / 2)])} ms` : "";
    const ground = svg("line", { x1: 0, x2: PANEL, y1: floor, y2: floor, class: "rule" });
    const title = label(0, floor - height + 15, name + median, "start");
    return svg("g", { class: index ? "second" : "first" }, ground, bars, title);
  });
  const y = 2 * height + 13;
  const ends = [label(0, y, `${rounded(low)} ms`, "start"), label(PANEL, y, `${rounded(high)} ms`, "end")];
  return picture(PANEL, y + 2, "Each side's times", rows, ends);
}

// Draws each output's error as a share of its tolerance.
function errorBars(errors) {
  if (!errors.length) return null;
  const start = 170; // the paths are to the left of this
  const width = 150;
  const step = 17; // a row's height
  const x = logScale(1e-4, 1e2, width, start);
  const rows = errors.map(({ path, error, allowed }, index) => {
    const y = index * step;
    const share = error / allowed;
    return svg(
      "g", { class: share > 1 ? "fail" : "pass" },
      svg("title", {}, path),
      label(0, y + 11, shortened(path), "start"),
      svg("rect", { x: start, y: y + 3, width: Math.max(2, x(share || 1e-9) - start), height: 9, class: "mark" }),
      label(PANEL, y + 11, `${error ? error.toExponential(1) : 0} / ${allowed.toExponential(1)}`, "end"),
    );
  });
  const bottom = errors.length * step;
  const tolerance = [upright(x(1), 0, bottom, "target"), label(x(1), bottom + 12, "tolerance")];
  return picture(PANEL, bottom + 14, "Each output's error against its tolerance", rows, tolerance);
}

// Draws each submodule's error against the base, in the order in which they return. `layers` are
// [path, error, the error in words]. Those that agree with the base lie on the floor.
function depthChart(layers) {
  const first = layers.findIndex(([, error]) => error > 0);
  if (first < 0) return null;
  const start = 74; // the axis' labels are to the left of this
  const [top, lowest, floor] = [22, 112, 130];
  const decades = layers.filter(([, error]) => error > 0).map(([, error]) => Math.log10(error));
  const low = Math.floor(Math.min(...decades));
  const high = Math.max(low + 1, Math.ceil(Math.max(...decades)));
  const rise = logScale(10 ** low, 10 ** high, top - lowest, lowest);
  const x = (index) => start + 6 + ((PANEL - start - 12) * index) / Math.max(1, layers.length - 1);
  const y = (error) => (error > 0 ? rise(error) : floor);
  const level = (height, text) => [
    svg("line", { x1: start, x2: PANEL, y1: height, y2: height, class: "rule" }),
    label(start - 6, height + 4, text, "end"),
  ];
  const levels = [level(floor, "the same")];
  for (let decade = high; decade >= low; decade -= Math.ceil((high - low) / 4)) {
    levels.push(level(rise(10 ** decade), powerOfTen(decade)));
  }
  const name = (path) => path || "the model's output";
  const dots = layers.map(([path, error, words], index) =>
    svg(
      "circle", { cx: x(index), cy: y(error), r: index === first ? 4 : 2.5, class: `mark ${error ? "fail" : "first"}` },
      svg("title", {}, `${name(path)}: ${error ? `about ${words}` : "the same"}`),
    ),
  );
  const origin = `first seen in ${shortened(name(layers[first][0]))}`;
  return picture(
    PANEL, floor + 20, `The error is ${origin}`,
    levels.flat(),
    upright(x(first), top - 6, floor, "rule"),
    label(x(first), 11, origin, x(first) > (start + PANEL) / 2 ? "end" : "start"),
    svg("polyline", { points: layers.map(([, error], index) => `${x(index)},${y(error)}`).join(" "), class: "trace" }),
    dots,
    label(start, floor + 17, "input", "start"),
    label(PANEL, floor + 17, "output", "end"),
  );
}

// Writes a relative error of 10 to this power: "10x", "0.1%" or "1 in 10K".
function powerOfTen(decade) {
  const compact = (value) => value.toLocaleString("en", { notation: "compact" });
  if (decade > 0) return `${compact(10 ** decade)}x`;
  return decade >= -4 ? `${rounded(10 ** (decade + 2))}%` : `1 in ${compact(10 ** -decade)}`;
}

// Draws a metric's history. `points` are [when, value], of which the last is this run's.
function trend(name, points, spell) {
  const known = points.filter(([, value]) => value != null);
  if (known.length < 2) return null;
  const values = known.map(([, value]) => value);
  const low = Math.min(...values);
  const high = Math.max(...values);
  const start = 90; // the name is to the left of this
  const width = 250;
  const places = values.map((value, index) => [
    start + (index / (values.length - 1)) * width,
    high > low ? 30 - ((value - low) / (high - low)) * 24 : 18,
  ]);
  const dots = places.map(([cx, cy], index) =>
    svg("circle", { cx, cy, r: 3, class: "mark second" }, svg("title", {}, `${known[index][0]}: ${spell(values[index])}`)),
  );
  return picture(
    PANEL, 36, `${name}: ${values.map(spell).join(", ")}`,
    label(0, 22, name, "start"),
    svg("polyline", { points: places.join(" "), class: "trace" }),
    dots,
    label(PANEL, 22, spell(values.at(-1)), "end"),
  );
}
