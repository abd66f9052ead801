// Admissions, rejections and exits through the run (the paper's Figure 6).

const exit = (fate, pattern) => ({
  ...FATES.find(({ key }) => key === fate),
  pattern,
  sign: -1,
  at: (skill) => (skill.status === fate ? skill.exited : null),
});
const proposal = (name, hue, pattern, unmet) => ({
  name,
  hue,
  pattern,
  sign: 1,
  at: (skill) => (skill.rejected_for === unmet ? skill.proposed : null),
});
const MOVES = [
  proposal("Admitted", "sky", "", null),
  exit("removed", ""),
  exit("retired", "x"),
  exit("evicted", "\\"),
  exit("revised", "."),
  exit("deleted", "|"),
];
const REJECTIONS = [
  proposal("Rejected: duplicate", "grey", "/", "similarity"),
  proposal("Rejected: over the cap", "purple", "-", "admitted_this_step"),
  proposal("Rejected: by a guard", "vermilion", "+", "guard"),
  proposal("Rejected: by another rule", "muted", "x", "other"),
];

function setUpLifecycle({ skills, pools, frames, step: last }) {
  const interval = last <= 40 ? 1 : 5 * Math.ceil(last / 200);
  find("#lifecycle-interval").textContent = interval === 1 ? "each step" : `intervals of ${interval} steps`;
  // The starting skills of step 0 have a bar of their own.
  const ends = Array.from({ length: Math.ceil(last / interval) + 1 }, (_, index) => index * interval);
  const middles = ends.map((end) => end - (interval - 1) / 2);
  const spans = ends.map((end) =>
    end && interval > 1 ? `steps ${end - interval + 1}–${Math.min(end, last)}` : end ? `step ${end}` : "the starting skills",
  );

  function bars({ name, hue, pattern, sign, at }) {
    const counts = ends.map(() => 0);
    for (const step of skills.map(at)) if (step !== null) counts[Math.ceil(step / interval)] += 1;
    return {
      type: "bar",
      name,
      x: middles,
      y: counts.map((each) => sign * each || null),
      width: 0.84 * interval,
      hovertext: counts.map((each, index) => `${name}: ${count(each)} in ${spans[index]}`),
      hovertemplate: "%{hovertext}<extra></extra>",
      marker: { color: colour(hue), pattern: hatched(hue, pattern), line: { color: colour(hue), width: 1 } },
    };
  }

  function pane(title, share, traces) {
    const reach = Math.max(...traces.flatMap((trace) => trace.y.map(Math.abs)));
    return { share, y: { ...axisTitle(title), ...wholeTicks(reach), ...ZERO_LINE }, traces };
  }

  figure(find("#lifecycle"), { height: 350, minWidth: 300, hovermode: "closest" }, () => {
    const library = wholeLibrary(pools);
    const lines = [
      line("Active", frames, added(library.helps, library.active), "blue"),
      line("Incubating", frames, library.incubating, "muted", { dash: "dot" }),
      ...(library.benched.some(Boolean) ? [line("Benched", frames, library.benched, "orange", { dash: "dash" })] : []),
    ];
    const [moves, rejections] = [MOVES, REJECTIONS].map((kinds) =>
      kinds.map(bars).filter((trace) => trace.y.some(Boolean)),
    );
    const panes = [pane("Skills", 3, lines), pane("In and out", 5, moves), pane("Rejected", 2, rejections)];
    const first = skills.some((skill) => skill.proposed === 0) ? 0.5 - interval : 0;
    return [{ x: stepAxis(first, ends.at(-1) + 0.5), panes: panes.filter(({ traces }) => traces.length) }];
  });
}
