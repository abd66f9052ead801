// A skill's utility and mastery from admission on, with their bands (the paper's Figure 7).

// The runs of neighbouring indices at which a test holds, each as [first, last].
function stretches(values, test) {
  const found = [];
  values.forEach((value, index) => {
    if (!test(value)) return;
    if (found.at(-1)?.[1] === index - 1) found.at(-1)[1] = index;
    else found.push([index, index]);
  });
  return found;
}

// `edges` has the lower and upper end at each step, or null.
function banded(name, steps, values, edges, hue, style) {
  const outline = stretches(edges, Boolean).flatMap(([first, last]) => {
    const indices = Array.from({ length: last - first + 1 }, (_, offset) => first + offset);
    const edge = (side) => indices.map((index) => [steps[index], edges[index][side]]);
    return [...edge(1), ...edge(0).reverse(), edge(1)[0], [null, null]];
  });
  const band = {
    name,
    x: outline.map(([x]) => x),
    y: outline.map(([, y]) => y),
    showlegend: false,
    hoverinfo: "skip",
    mode: "lines",
    fill: "toself",
    fillcolor: colour(hue, 0.2),
    line: { width: 1, color: colour(hue, 0.25) },
  };
  const text = edges.map((ends) => (ends ? ` (${ends[0].toFixed(3)} to ${ends[1].toFixed(3)})` : ""));
  return [band, line(name, steps, values, hue, { text, hovertemplate: "%{y:.3f}%{text}", ...style })];
}

const around = (values, margins) =>
  margins.map((margin, index) =>
    margin === null || values[index] === null ? null : [values[index] - margin, values[index] + margin],
  );

function effectPanel({ life }, { useful_gain: gain }) {
  const edges = life.effect.map((effect, index) => (effect === null ? null : [life.low[index], life.high[index]]));
  const shaded = { type: "rect", layer: "below", wholeX: true, x0: 0, x1: 1, y0: -gain, y1: gain };
  const pane = {
    y: { ...axisTitle("Effect"), ...ZERO_LINE },
    traces: banded("Effect, with its interval", life.step, life.effect, edges, "green"),
    shapes: [{ ...shaded, fillcolor: colour("grey", 0.2), line: { width: 0 } }],
  };
  return { title: "What the verdict rests on", x: stepAxis(life.step[0], life.step.at(-1)), panes: [pane] };
}

function lifePanel(skill, { min_mastery }) {
  const { step, status, evidence, utility, utility_margin, mastery, mastery_margin } = skill.life;
  const fate = fateOf(skill);
  const spells = STATES.filter(({ key }) => key !== "active" && status.includes(key));
  const shading = spells.flatMap(({ key, hue }) =>
    stretches(status, (each) => each === key).map(([first, last]) => ({
      type: "rect",
      layer: "below",
      x0: step[first],
      x1: step[last + 1] ?? step[last],
      y0: 0,
      y1: 1,
      wholeY: true,
      fillcolor: colour(hue, 0.16),
      line: { width: 0 },
    })),
  );
  const measured = (values) => values.map((value, index) => (evidence[index] ? value : null));
  const traces = banded("Utility", step, measured(utility), around(measured(utility), utility_margin), "blue");
  for (const { name, hue } of spells) {
    traces.push(legendEntry(name, { symbol: "square", size: 13, color: colour(hue, 0.3) }));
  }
  if (skill.exited !== null) {
    const marker = {
      symbol: fate.symbol,
      size: 12,
      color: colour(fate.hue),
      line: { color: colour("paper"), width: 1 },
    };
    traces.push({
      name: fate.name,
      mode: "markers",
      x: [skill.exited],
      y: [utility.at(-1)],
      marker,
      hoverinfo: "skip",
      cliponaxis: false,
    });
  }
  const range = skill.evidence
    ? { autorangeoptions: { include: [-0.05, 0.05], clipmin: -1.1, clipmax: 1.1 } }
    : { range: [-1, 1] };
  const lower =
    skill.mastery !== null
      ? {
          y: { ...axisTitle("Mastery"), ...RATE_AXIS, dtick: 0.5 },
          traces: banded(
            "Mastery (success without it)",
            step,
            measured(mastery),
            around(measured(mastery), mastery_margin),
            "purple",
            { dash: "dash" },
          ),
          shapes: [...shading, rule({ wholeX: true, x0: 0, x1: 1, y0: min_mastery, y1: min_mastery })],
        }
      : {
          y: { ...axisTitle("Evidence"), ...wholeTicks(skill.evidence), rangemode: "tozero" },
          traces: [line("Comparisons", step, evidence, "muted")],
          shapes: shading,
        };
  return {
    title: skill.id,
    remark: `${skill.level} level, ${skill.exited === null ? skill.status : `${skill.status} at step ${skill.exited}`}`,
    x: stepAxis(step[0], step.at(-1)),
    panes: [
      { share: 5, y: { ...axisTitle("Utility"), ...ZERO_LINE, ...range }, traces, shapes: shading },
      { share: 3, ...lower },
    ],
  };
}

function setUpLives({ skills, examples, settings }) {
  const telling = examples.map((id) => skillsById.get(id)).filter((skill) => skill.evidence);
  const chosen = telling.length ? telling : [skills.find((skill) => skill.evidence)];
  figure(find("#lives"), { height: 270, minWidth: 280 }, () => chosen.map((skill) => lifePanel(skill, settings)));
  find("#lives-links").append(...chosen.map(({ id, title }) => skillLink(id, `${id}: ${title.slice(0, 80)}`)));
}
