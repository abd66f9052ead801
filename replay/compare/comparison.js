// The bars and curves of a comparison. A method keeps its marks in every figure.

const HUES = ["blue", "orange", "green", "purple", "sky", "vermilion", "grey"];
const PATTERNS = ["", "/", "x", ".", "\\"];
const SYMBOLS = ["circle", "square", "diamond", "triangle-up", "x"];

function methodTrace({ label, place, x, means, margins }, isBars, series) {
  const hue = HUES[place % HUES.length];
  const shared = {
    legendrank: place,
    // Plotly would draw a missing margin as an interval of no width.
    error_y: { array: margins.map((each) => each ?? NaN), thickness: 1, color: colour(isBars ? "ink" : hue) },
    hovertemplate: "%{y:.1%}",
  };
  if (!isBars) {
    const marks = marked(SYMBOLS[place % SYMBOLS.length], hue);
    return line(literal(label), x, means, hue, { ...shared, ...marks });
  }
  // A method that was not played in a mode leaves no gap there, which would read as 0%.
  const width = 0.8 / series.length;
  const offset = x.map((mode) => {
    const present = series.filter((each) => each.x.includes(mode));
    return width * (present.findIndex((each) => each.place === place) - present.length / 2 + 0.05);
  });
  return {
    ...shared,
    type: "bar",
    width: 0.9 * width,
    offset,
    name: literal(label),
    x: x.map(literal),
    y: means,
    marker: {
      color: colour(hue),
      pattern: hatched(hue, PATTERNS[place % PATTERNS.length]),
      // An outline keeps a rate of 0 in sight.
      line: { color: colour(hue), width: 2 },
    },
  };
}

function setUpComparison({ panels, measure, is_bars: isBars }, index) {
  const panel = ({ title, series }) => {
    const x = isBars
      ? { type: "category", categoryorder: "category ascending", showgrid: false }
      : stepAxis(0, Math.max(...series.flatMap((each) => each.x)));
    const y = { ...RATE_AXIS, ...axisTitle(measure), tickformat: ".0%" };
    return { title, x, panes: [{ y, traces: series.map((each) => methodTrace(each, isBars, series)) }] };
  };
  const options = { height: 280, minWidth: 340, barmode: "group" };
  figure(find(`#figure-${index + 1}`), options, () => panels.map(panel));
}

(await pageData()).figures.forEach(setUpComparison);
followThemeAndWidth();
