// Skills by utility and mastery at one step (the paper's Figure 5). Skills with no mastery, as at step level,
// are set against their evidence.

const FATES = [
  { key: "kept", name: "Kept", hue: "blue", symbol: "circle" },
  { key: "evicted", name: "Evicted", hue: "orange", symbol: "square" },
  { key: "revised", name: "Revised", hue: "purple", symbol: "triangle-right" },
  { key: "deleted", name: "Deleted", hue: "muted", symbol: "triangle-down" },
  { key: "retired", name: "Retired", hue: "green", symbol: "diamond" },
  { key: "removed", name: "Removed as harmful", hue: "vermilion", symbol: "x" },
];
const fateOf = (skill) => FATES.find(({ key }) => key === skill.status) ?? FATES[0];

function pointAt(skill, step) {
  const index = skill.life.step.findLastIndex((each) => each <= step);
  if (index < 0) return null;
  const figures = Object.entries(skill.life).map(([name, values]) => [name, values[index]]);
  return { skill, ...Object.fromEntries(figures) };
}

const hasLeft = (point) => point.status === fateOf(point.skill).key;
const isJudged = (point) => point.status === "active" || point.status === "benched";

function planeLabel({ skill, status, evidence, utility, mastery }) {
  const unaided = mastery === null ? "" : `<br>success without it ${mastery.toFixed(3)}`;
  return (
    `<b>${clipped(`${skill.id}: ${skill.title}`, 50)}</b><br>${status}, ${counted(evidence, "comparison")}` +
    `<br>utility ${signed(utility)}${unaided}`
  );
}

function planeMarkers(points, height, mostEvidence) {
  return FATES.map((fate) => {
    const own = points.filter((point) => fateOf(point.skill) === fate);
    return {
      name: fate.name,
      mode: "markers",
      showlegend: false,
      x: own.map((point) => point.utility),
      y: own.map((point) => point[height]),
      customdata: own.map((point) => point.skill.id),
      text: own.map(planeLabel),
      hovertemplate: "%{text}<extra></extra>",
      marker: {
        color: colour(fate.hue),
        symbol: own.map((point) => (hasLeft(point) ? `${fate.symbol}-open` : fate.symbol)),
        size: own.map((point) => 5 + 9 * Math.sqrt(point.evidence / mostEvidence)),
        opacity: own.map((point) => (point.status === "active" || hasLeft(point) ? 0.8 : 0.25)),
        line: { color: colour("paper"), width: own.map((point) => (hasLeft(point) ? 1.3 : 0.6)) },
      },
    };
  });
}

function planeArrows(active, height, since) {
  return FATES.filter(({ key }) => key === "retired" || key === "removed").map((fate) => {
    const path = active
      .filter((point) => fateOf(point.skill) === fate)
      .flatMap((point) => {
        const { step, status } = point.skill.life;
        return [pointAt(point.skill, Math.max(since, step[status.indexOf("active")])), point, null];
      });
    return {
      name: fate.name,
      mode: "lines+markers",
      showlegend: false,
      hoverinfo: "skip",
      x: path.map((point) => point?.utility),
      y: path.map((point) => point?.[height]),
      line: { color: colour(fate.hue, 0.7), width: 1.2 },
      marker: {
        symbol: "arrow",
        angleref: "previous",
        standoff: 6,
        color: colour(fate.hue),
        line: { width: 0 },
        size: path.map((_, index) => (index % 3 === 1 ? 9 : 0)),
      },
    };
  });
}

function corner(points, right, top) {
  return {
    text: `<b>${count(points.length)}</b>`,
    font: { size: 15, color: colour("muted") },
    wholeX: true,
    wholeY: true,
    x: right ? 0.99 : 0.01,
    xanchor: right ? "right" : "left",
    y: top ? 0.99 : 0.01,
    yanchor: top ? "top" : "bottom",
  };
}

function setUpPlane({ skills, frames, step: last, settings }) {
  const [slider, departed, incubating] = ["step", "departed", "incubating"].map((id) => find(`#plane-${id}`));
  const admitted = skills.filter((skill) => skill.life);
  // Without evidence, a skill's place would only be the prior.
  const shown = (point) =>
    point?.evidence && (isJudged(point) || (hasLeft(point) ? departed : incubating).checked);
  const noneIsActive = admitted.every((skill) => skill.status !== "active");
  slider.max = frames.length - 1;

  // The axes hold still while the slider moves, so they span all that it can show.
  function utilityAxis(pool) {
    let [low, high] = [-0.05, 0.05];
    for (const { life } of pool) {
      life.utility.forEach((utility, index) => {
        if (incubating.checked || !["incubating", "pending", "quarantined"].includes(life.status[index])) {
          [low, high] = [Math.min(low, utility), Math.max(high, utility)];
        }
      });
    }
    const room = 0.07 * (high - low);
    return { ...axisTitle("Utility"), zeroline: true, range: [low - room, high + room] };
  }

  function panel(level, step) {
    const pool = admitted.filter((skill) => skill.level === level);
    if (!pool.length) return [];
    const mostEvidence = pool.reduce((most, skill) => Math.max(most, skill.evidence), 1);
    const points = pool.map((skill) => pointAt(skill, step)).filter(shown);
    const active = points.filter((point) => point.status === "active");
    const side = (right) => active.filter((point) => point.utility > 0 === right);
    const quadrant = (right, top) =>
      side(right).filter((point) => point.mastery >= settings.min_mastery === top);
    const pane =
      pool[0].mastery !== null
        ? {
            y: { ...axisTitle("Mastery (success without the skill)"), range: [-0.08, 1.08] },
            traces: [
              ...planeArrows(active, "mastery", step - Math.ceil(last / 8)),
              ...planeMarkers(points, "mastery", mostEvidence),
            ],
            shapes: [
              rule({ wholeX: true, x0: 0, x1: 1, y0: settings.min_mastery, y1: settings.min_mastery }),
            ],
            labels: [false, true].flatMap((right) =>
              [false, true].map((top) => corner(quadrant(right, top), right, top)),
            ),
          }
        : {
            y: {
              ...axisTitle("Evidence (comparisons)"),
              ...wholeTicks(mostEvidence),
              range: [-0.05 * mostEvidence, 1.1 * mostEvidence],
            },
            traces: planeMarkers(points, "evidence", mostEvidence),
            labels: [false, true].map((right) => corner(side(right), right, true)),
          };
    const fates = FATES.filter((fate) => pool.some((skill) => fateOf(skill) === fate));
    pane.traces.push(
      ...fates.map(({ name, hue, symbol }) => legendEntry(name, { symbol, size: 10, color: colour(hue) })),
    );
    const title = level === "task" ? "Task-level skills" : "Step-level skills";
    return [
      {
        title,
        remark: `${count(active.length)} active at step ${step}`,
        x: utilityAxis(pool),
        panes: [pane],
      },
    ];
  }

  function open(id) {
    const step = frames[slider.value];
    go(address(["skill", id], step === last ? {} : { step }));
  }

  const options = { height: 360, minWidth: 420, hovermode: "closest", onClick: open, keepsView: true };
  const draw = figure(find("#plane"), options, () => {
    const step = frames[slider.value];
    find("#plane-shown").value = slider.ariaValueText = `${step} of ${last}`;
    return [...panel("task", step), ...panel("step", step)];
  });
  slider.oninput = draw;
  slider.onchange = () => setQuery("plane", { step: frames[slider.value] });
  departed.onchange = () => setQuery("plane", { left: Number(departed.checked) });
  incubating.onchange = () => setQuery("plane", { incubating: Number(incubating.checked) });
  followQuery(["step", "left", "incubating"], (step, left, young) => {
    const frame = frames.findLastIndex((each) => each <= Number(step || last));
    slider.value = frame < 0 ? slider.max : frame;
    departed.checked = left !== "0";
    incubating.checked = young ? young === "1" : noneIsActive;
    draw();
  });
}
