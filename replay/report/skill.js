// A skill's page: its verdict, its text, its versions, and episodes with and without it.

const VERDICT_HUES = { helps: "blue", harms: "vermilion", negligible: "green" };
const CHECKS = { true: ["met", { hue: "green", sign: "✓" }], false: ["not met", { hue: "grey", sign: "✕" }] };
const PIECES = { same: "span", gap: "span", removed: "del", added: "ins" };

const sectionOf = (heading, ...children) => element("section", {}, element("h2", {}, heading), ...children);

const sentence = (text) =>
  paragraph(...text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? element("code", {}, part) : part)));

function blockOf(block) {
  if (typeof block === "string") return sentence(block);
  if (block.rows) return stackedTable(block.header, block.rows);
  const checks = block.checks.map(({ met, text }) => element("li", {}, badge(...CHECKS[met]), element("span", {}, text)));
  return element("div", {}, paragraph(block.lead), element("ul", { className: "checks" }, ...checks));
}

const toldSection = ({ heading, blocks }) => sectionOf(heading, ...blocks.map(blockOf));

function earlierState(skill, step) {
  const then = skill.life && pointAt(skill, step);
  let said = `After step ${step}, it was not in the library.`;
  if (then) {
    said = `After step ${step}, it was ${then.status}, with ${counted(then.evidence, "comparison")}`;
    said += then.evidence ? ` and a utility of ${signed(then.utility)}.` : ".";
    if (report.measures === "skill") said += ` Its verdict was “${then.verdict}”.`;
  }
  return element(
    "p",
    { id: "earlier", className: "label" },
    element("strong", {}, said),
    ` The rest of this page is about the last step, ${report.step}. For all of the earlier one, run `,
    element("code", {}, "replay why"),
    " with ",
    element("code", {}, `--step ${step}`),
    ".",
  );
}

function textSection({ principle, when_to_apply: when, files }) {
  if (principle === null) return sectionOf("Its text", paragraph("It was erased."));
  return sectionOf(
    "Its text",
    quoted("When to apply it", when),
    quoted("What it says", principle),
    files.length > 0 && quoted("Its files", files.join("\n")),
  );
}

function changesOf({ replaces, changes, status }) {
  if (replaces === null || status === "rejected") return [];
  if (changes === null) return [note(`Its differences from ${replaces} cannot be shown, as a text was erased.`)];
  if (!changes.length) return [note(`It has the same text and files as ${replaces}.`)];
  return changes.map(({ part, pieces, note: remark }) => {
    const marked = pieces.map(([kind, text]) => element(PIECES[kind], { className: kind }, text));
    return element(
      "figure",
      {},
      element("figcaption", {}, `${part}, compared with ${replaces}`),
      marked.length > 0 && element("pre", {}, ...marked),
      remark !== "" && note(remark),
    );
  });
}

function versionsSection(skill) {
  const item = (each) =>
    element(
      "li",
      {},
      each === skill ? element("strong", {}, `${each.id} (this one)`) : skillLink(each.id),
      [` · from step ${each.proposed}`, each.status, `${each.verdict} ${each.figures}`.trim()].filter(Boolean).join(" · "),
      ...changesOf(each),
    );
  const items = skill.versions.map((id) => item(skillsById.get(id)));
  return (
    items.length > 1 &&
    sectionOf(
      "Its versions",
      note("The oldest comes first. What a version took out is struck through, and what it added is underlined."),
      element("ol", { className: "versions" }, ...items),
    )
  );
}

function pairSection({ pair }) {
  if (!pair) return false;
  function side(heading, { episode: id }) {
    const episode = heldEpisode(pair.step, id);
    const name = `episode ${id} of step ${pair.step}`;
    return element(
      "div",
      {},
      element("h3", {}, `${heading}: `, episode ? link(address(["episode", pair.step, id]), name) : name),
      ...(episode ? transcriptOf(episode) : [note(episodeCommand(pair.step, id), " prints it.")]),
    );
  }
  const sides = element("div", { className: "pair" }, side("With it", pair.treated), side("Without it", pair.withheld));
  return Object.assign(sectionOf("With and without it", note(report.pair_note), sides), { id: "pair" });
}

function lifePanels(skill, step) {
  const hasIntervals = !report.derived && skill.life.effect.some((effect) => effect !== null);
  const panels = hasIntervals ? [effectPanel(skill, report.settings)] : [];
  if (!hasIntervals || "lives" in report.sections) {
    panels.push({ ...lifePanel(skill, report.settings), title: "What selection goes by", remark: "" });
  }
  for (const pane of step === null ? [] : panels.flatMap((panel) => panel.panes)) {
    pane.shapes = [...pane.shapes, rule({ wholeY: true, x0: step, x1: step, y0: 0, y1: 1 })];
  }
  return panels;
}

// Returns the function that fills the page.
function setUpSkillPage() {
  let skill, step;
  const draw = figure(find("#skill-life"), { height: 250, minWidth: 340 }, () =>
    skill?.evidence ? lifePanels(skill, step) : [],
  );
  const fill = (selector, ...children) => find(selector).replaceChildren(element("div", {}, ...children));

  return ([id = ""], query) => {
    skill = skillsById.get(id);
    step = /^\d+$/.test(query.get("step")) && query.get("step") < report.step ? Number(query.get("step")) : null;
    find("#skill-life").hidden = !skill?.evidence;
    if (!skill) {
      fill("#skill-top", backLink(), pageHeading(id), notice("This run has no such skill."));
      fill("#skill-rest");
      return id;
    }
    const facts = [skill.id !== skill.title && skill.id, `${skill.level} level`, skill.family && `family ${skill.family}`];
    const [lead, ...more] = [skill.verdict_in_words, skill.status_in_words].filter(Boolean);
    fill(
      "#skill-top",
      backLink(),
      pageHeading(skill.title),
      note(facts.filter(Boolean).join(" · ")),
      step !== null && earlierState(skill, step),
      element("p", { className: "verdict", style: `--hue: var(--${VERDICT_HUES[skill.finding] ?? "grey"})` }, lead ?? ""),
      ...more.map(sentence),
      textSection(skill),
    );
    const [results, grounds] = [skill.results, skill.grounds].map((sections) => sections.map(toldSection));
    fill("#skill-rest", ...results, versionsSection(skill), pairSection(skill), ...grounds);
    draw();
    return skill.title;
  };
}
