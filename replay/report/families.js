// Each family's mastery, unaided success and pooled utility (the paper's Figure 8).

const FAMILIES_PER_PAGE = 12;

function setUpFamilies({ families, splits, skills, step: last }) {
  const choice = find("#families-split");
  choice.append(...splits.map(({ name }) => new Option(name, name)));
  choice.parentElement.hidden = splits.length < 2;
  const retirements = Map.groupBy(
    skills.filter((skill) => skill.status === "retired"),
    (skill) => skill.family,
  );
  let page = [];

  function panel({ name, step, active, mastery, utility, baseline }, reach) {
    const retired = retirements.get(name) ?? [];
    const free = splits[choice.selectedIndex]?.families.find((curve) => curve.name === name);
    const rates = [
      line("Baseline: reserved episodes", step, baseline, "muted", { dash: "dot", width: 1.5 }),
      line("Mean mastery of active skills", step, mastery, "purple"),
      ...(free
        ? [
            successCurve("Skill-free evaluation", free, "vermilion", {
              dash: "dash",
              width: 1.5,
              ...marked("square", "vermilion", 4),
            }),
          ]
        : []),
      {
        name: "Retirement",
        mode: "markers",
        x: retired.map((skill) => skill.exited),
        y: retired.map(() => 0.95),
        text: retired.map((skill) => clipped(skill.id, 40)),
        hovertemplate: "%{text}",
        marker: { symbol: "line-ns-open", size: 11, color: colour("green"), line: { width: 2 } },
      },
    ];
    const pooled = line("Pooled utility", step, utility, "blue", {
      fill: "tozeroy",
      fillcolor: colour("blue", 0.15),
    });
    return {
      title: name,
      remark: `${count(active.at(-1))} active, ${count(retired.length)} retired`,
      x: stepAxis(0, last),
      panes: [
        {
          share: 5,
          y: { ...axisTitle("Success"), ...RATE_AXIS, dtick: 0.5, hoverformat: ".1%" },
          traces: rates,
        },
        {
          share: 3,
          y: { ...axisTitle("Utility"), zeroline: true, range: reach, hoverformat: "+.3f" },
          traces: [pooled],
        },
      ],
    };
  }

  const draw = figure(find("#families"), { height: 175, minWidth: 280 }, () => {
    const utilities = page.flatMap((family) => family.utility);
    const reach = [1.1 * Math.min(-0.05, ...utilities), 1.1 * Math.max(0.05, ...utilities)];
    return page.map((family) => panel(family, reach));
  });
  choice.onchange = () => setQuery("families", { split: choice.value });
  find("#families-pager").hidden = families.length <= FAMILIES_PER_PAGE;
  const pageOf = pager(find("#families-pager"), FAMILIES_PER_PAGE, (number) =>
    setQuery("families", { families: number }),
  );
  followQuery(["split", "families"], (split, number) => {
    choice.selectedIndex = Math.max(0, splits.findIndex(({ name }) => name === split));
    page = pageOf(families, number);
    draw();
  });
}
