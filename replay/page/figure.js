// Drawing a figure with Plotly, and keeping it up to date.

const CONFIG = { displayModeBar: false, typesetMath: false, showTips: false };
const figures = [];
const outdated = new Set();
const unseen = new Set();
let holdPlace = null;

// One figure at a time, so that the page answers meanwhile and a dragged slider skips what it has passed.
function redraw(draw) {
  if (!outdated.size) setTimeout(drawNext);
  outdated.add(draw);
  find("main").ariaBusy = "true";
}

function drawNext() {
  const [draw] = outdated;
  outdated.delete(draw);
  if (outdated.size) setTimeout(drawNext);
  draw();
  holdPlace?.();
  if (!outdated.size) holdPlace = null;
  find("main").ariaBusy = String(outdated.size > 0);
}

// Draws the figures that were hidden when their turn came. As they take their room they push the page down, so
// `scroll` is called again after each, until the reader takes over.
function drawAndScroll(scroll) {
  unseen.forEach(redraw);
  unseen.clear();
  scroll();
  holdPlace = outdated.size ? scroll : null;
}

for (const input of ["wheel", "touchstart", "pointerdown", "keydown"]) {
  addEventListener(input, () => (holdPlace = null), { passive: true });
}

function redrawAll() {
  palette.clear();
  figures.forEach(redraw);
}

function followThemeAndWidth() {
  const prefersDark = matchMedia("(prefers-color-scheme: dark)");
  const { style } = document.documentElement;
  prefersDark.onchange = redrawAll;
  find("#theme").onclick = () => {
    const dark = style.colorScheme ? style.colorScheme === "dark" : prefersDark.matches;
    style.colorScheme = dark ? "light" : "dark";
    redrawAll();
  };

  const main = find("main");
  let width = main.clientWidth;
  new ResizeObserver(() => {
    if (main.clientWidth !== width) redrawAll();
    width = main.clientWidth;
  }).observe(main);
}

// Gives a section its figure, and returns the function that asks for it to be drawn again. `describe` gives the
// panels. With `keepsView`, a new drawing keeps the zoom and the legend.
function figure(section, options, describe) {
  const chart = section.querySelector(".chart");

  function draw() {
    if (!section.clientWidth) return void unseen.add(draw);
    const panels = describe();
    chart.hidden = !panels.length;
    if (chart.hidden) return;
    const width = chart.clientWidth;
    const { traces, layout, plotHeight } = panelled(panels, width, options);
    const top = legendHeight(shareLegend(traces), width) + GAP.title;
    if (options.keepsView) {
      const seen = {};
      for (const trace of traces) {
        const key = `${trace.xaxis}-${trace.name}-${trace.mode}`.replace(/\W/g, "-");
        trace.uid = `${key}-${(seen[key] = (seen[key] ?? 0) + 1)}`;
      }
    }
    const family = getComputedStyle(chart).fontFamily;
    Plotly.react(
      chart,
      traces,
      {
        ...layout,
        width,
        height: top + plotHeight + GAP.axis,
        margin: { t: top, r: GAP.right, b: GAP.axis, l: GAP.left, autoexpand: false },
        font: { family, size: FONT_SIZE, color: colour("ink") },
        paper_bgcolor: colour("paper"),
        plot_bgcolor: colour("paper"),
        showlegend: true,
        legend: {
          orientation: "h",
          traceorder: "normal",
          maxheight: top,
          x: 0,
          y: 1 + top / plotHeight,
          yanchor: "top",
          bgcolor: colour("paper", 0),
        },
        hoverlabel: {
          bgcolor: colour("panel"),
          bordercolor: colour("grey"),
          namelength: -1,
          font: { color: colour("ink") },
        },
        barmode: options.barmode ?? "relative",
        uirevision: options.keepsView,
        // On a touch screen, dragging must scroll the page.
        dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
      },
      CONFIG,
    );
    chart.removeAllListeners("plotly_click");
    chart.on("plotly_click", ({ points }) => options.onClick?.(points[0].customdata));
  }

  const save = () =>
    Plotly.downloadImage(chart, { format: "svg", filename: section.id, width: null, height: null });
  chart.before(element("button", { className: "save", onclick: save }, "Save SVG"));
  Object.assign(chart, {
    role: "img",
    ariaLabel: section.querySelector("h2").textContent,
  });
  figures.push(draw);
  redraw(draw);
  return () => redraw(draw);
}
