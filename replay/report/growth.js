// The size of the library and of each pool, by state (the paper's Figure 4).

const STATES = [
  { key: "helps", name: "Helps", hue: "blue", pattern: "" },
  { key: "active", name: "Other active", hue: "sky", pattern: "" },
  { key: "incubating", name: "Incubating", hue: "grey", pattern: "/" },
  { key: "benched", name: "Benched", hue: "orange", pattern: "\\" },
  { key: "pending", name: "Awaiting approval", hue: "muted", pattern: "." },
  { key: "quarantined", name: "Quarantined", hue: "purple", pattern: "x" },
  { key: "erased", name: "Erased", hue: "ink", pattern: "+" },
];

const added = (...series) => series[0].map((_, index) => series.reduce((sum, each) => sum + each[index], 0));
const wholeLibrary = ({ task, step }) =>
  Object.fromEntries(STATES.map(({ key }) => [key, added(task[key], step[key])]));

function setUpGrowth({ pools, frames, step, settings, has_capacity }) {
  const layer = ({ name, hue, pattern }, y) => ({
    name,
    x: frames,
    y,
    mode: "lines",
    stackgroup: "pool",
    line: { width: 0, color: colour(hue) },
    fillcolor: colour(hue),
    fillpattern: hatched(hue, pattern),
  });

  function panel(title, pool, capacity = Infinity) {
    const sizes = added(...Object.values(pool));
    const peak = Math.max(...sizes);
    const traces = STATES.filter(({ key }) => pool[key].some(Boolean)).map((state) =>
      layer(state, pool[state.key]),
    );
    if (has_capacity && peak > capacity / 2) {
      traces.push(
        line("Soft capacity", [0, step], [capacity, capacity], "ink", {
          dash: "dash",
          width: 1,
          hoverinfo: "skip",
        }),
      );
    }
    const y = { ...axisTitle("Skills"), ...wholeTicks(peak), rangemode: "tozero" };
    return peak
      ? [{ title, remark: `${count(sizes.at(-1))} at the end`, x: stepAxis(0, step), panes: [{ y, traces }] }]
      : [];
  }

  figure(find("#growth"), { height: 210, minWidth: 340 }, () => {
    const byLevel = [
      ...panel("Task-level pool", pools.task, settings.capacity),
      ...panel("Step-level pool", pools.step, settings.capacity),
    ];
    return byLevel.length > 1 ? [...panel("Whole library", wholeLibrary(pools)), ...byLevel] : byLevel;
  });
}
