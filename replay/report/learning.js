// Success in training, and on each split in both modes.

function successCurve(name, { step, successes, episodes }, hue, style) {
  return line(
    name,
    step,
    successes.map((won, index) => won / episodes[index]),
    hue,
    {
      text: successes.map((won, index) => `${count(won)} of ${count(episodes[index])}`),
      hovertemplate: "%{y:.1%} (%{text})",
      ...style,
    },
  );
}

function setUpLearning({ training, splits, step, graded, kind }) {
  const isTraining = kind === "training";
  const panel = (title, traces, y = { ...axisTitle("Success"), tickformat: ".0%" }) => ({
    title,
    x: stepAxis(0, step),
    panes: [{ y: { ...RATE_AXIS, ...y }, traces }],
  });
  const asScores = {
    text: training.episodes.map((each) => counted(each, "episode")),
    hovertemplate: "%{y:.3f} (%{text})",
  };

  figure(find("#learning"), { height: 210, minWidth: 340 }, () => {
    const panels = splits.map(({ name, assisted, free }) =>
      panel(`Evaluation: ${name}`, [
        successCurve("Skill-assisted", assisted, "blue", marked("circle", "blue")),
        successCurve("Skill-free", free, "vermilion", { dash: "dash", ...marked("square", "vermilion") }),
      ]),
    );
    if (training.step.length) {
      const name = isTraining ? "Training episodes" : "Episodes";
      const curve = successCurve(name, training, "muted", { width: 1.5, showlegend: false, ...(graded && asScores) });
      panels.unshift(panel(name, [curve], graded ? axisTitle("Mean score") : undefined));
    }
    return panels;
  });
}
