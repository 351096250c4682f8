// Draws a training script's loss, gradient norm and learning rate by step, a line for each side.
const CURVES = [
  ["loss", "Loss"],
  ["gradient_norm", "Gradient norm"],
  ["learning_rate", "Learning rate"],
];
const CURVE_HEIGHT = 64;
const CURVE_TOP = 22; // the title is above this
const CURVE_LEFT = 56; // the values are to the left of this
const MAX_DOTS = 40; // more steps are only a line
const LOG_SPAN = 100; // values that are further apart than this factor get a logarithmic axis

// `sides` are this tree's curves and then the other run's, which is drawn wider and underneath.
// `firstOther` is the first step that differs, if one does.
function trainingCurves(sides, firstOther) {
  const steps = Math.max(0, ...sides.map((side) => side.loss.length));
  if (!steps) return null;
  const x = (step) => CURVE_LEFT + ((step - 1) / Math.max(1, steps - 1)) * (PANEL - CURVE_LEFT - 6);
  const charts = CURVES.map(([key, title]) => curveChart(title, sides, key, x, steps, firstOther));
  const legend = sides.map((side, index) => html("span", { class: `toned ${index ? "first" : "second"}` }, `● ${side.name} `));
  const hint = "Each step starts from the same weights on both sides, so a difference doesn't grow.";
  return [html("p", { class: "hint" }, legend), ...charts, html("p", { class: "hint" }, hint)];
}

function curveChart(title, sides, key, x, steps, firstOther) {
  const values = sides.flatMap((side) => side[key]).filter((value) => value != null);
  if (!values.length) return null;
  const low = values.reduce((a, b) => Math.min(a, b));
  const high = values.reduce((a, b) => Math.max(a, b));
  const isLog = low > 0 && high > LOG_SPAN * low;
  const linear = (value) => (high > low ? (value - low) / (high - low) : 0.5);
  const share = isLog ? logScale(low, high, 1) : linear;
  const y = (value) => CURVE_TOP + CURVE_HEIGHT * (1 - share(value));
  const bottom = CURVE_TOP + CURVE_HEIGHT;

  const lines = sides.map((side, index) => {
    const points = side[key].map((value, at) => [at + 1, value]).filter(([, value]) => value != null);
    const dot = ([step, value]) =>
      svg("circle", { cx: x(step), cy: y(value), r: index ? 4.5 : 2.5, class: "mark" },
        svg("title", {}, `${side.name}, step ${step}: ${rounded(value, 7)}`));
    return svg(
      "g", { class: index ? "first under" : "second" },
      svg("polyline", { points: points.map(([step, value]) => [x(step), y(value)]).join(" "), class: "curve" }),
      steps <= MAX_DOTS && points.map(dot),
    );
  });
  const levels = [...new Set([low, high])].map((value) => [
    svg("line", { x1: CURVE_LEFT, x2: x(steps), y1: y(value), y2: y(value), class: "rule" }),
    label(CURVE_LEFT - 8, y(value) + 4, rounded(value), "end"),
  ]);
  const isMarked = firstOther && firstOther <= steps;
  const ends = [...new Set([1, steps, isMarked ? firstOther : 1])];
  return picture(
    PANEL, bottom + 22, `${title} by step`,
    label(0, 11, isLog ? `${title}, logarithmic` : title, "start"),
    levels.flat(),
    isMarked ? upright(x(firstOther), CURVE_TOP - 6, bottom + 6, "parting fail") : null,
    lines.reverse(),
    ends.map((step) => label(x(step), bottom + 17, String(step))),
  );
}
