// Each step's wall time, by stage.

const STAGE_MARKS = {
  generation: ["blue", ""],
  update: ["orange", ""],
  environment: ["green", ""],
  retrieval: ["purple", ""],
  reflection: ["vermilion", ""],
  validation: ["sky", ""],
  ledger: ["purple", "/"],
  checkpoint: ["grey", "/"],
};

function setUpTime({ time, step }) {
  const stages = Object.entries(time.stages);
  const total = (seconds) => seconds.reduce((sum, each) => sum + each, 0);
  const whole = total(stages.map(([, seconds]) => total(seconds)));

  function bars([stage, seconds]) {
    const [hue, pattern] = Object.hasOwn(STAGE_MARKS, stage) ? STAGE_MARKS[stage] : ["grey", ""];
    return {
      type: "bar",
      name: `${clipped(stage, 20)} ${Math.round((100 * total(seconds)) / (whole || 1))}%`,
      x: time.step,
      y: seconds,
      hovertemplate: "%{y:.2f} s",
      marker: { color: colour(hue), pattern: hatched(hue, pattern) },
    };
  }

  figure(find("#time"), { height: 210, minWidth: 340 }, () => {
    const x = { ...stepAxis(0, step), range: [-0.6, step + 0.6] };
    return [{ x, panes: [{ y: axisTitle("Seconds"), traces: stages.map(bars) }] }];
  });
}
