// The table of skills, to search, filter and sort.

const STATUSES = {
  active: { hue: "blue", sign: "●" },
  incubating: { hue: "grey", sign: "○" },
  benched: { hue: "orange", sign: "▽" },
  pending: { hue: "grey", sign: "◌" },
  quarantined: { hue: "purple", sign: "▲" },
  erased: { hue: "muted", sign: "▨" },
  retired: { hue: "green", sign: "◆" },
  removed: { hue: "vermilion", sign: "✕" },
  evicted: { hue: "orange", sign: "■" },
  revised: { hue: "purple", sign: "►" },
  deleted: { hue: "muted", sign: "▼" },
  rejected: { hue: "grey", sign: "–" },
};
const SKILLS_PER_PAGE = 25;
const STATUS_ORDER = Object.keys(STATUSES);
const VERDICTS = ["helps", "harms", "negligible", "undecided"];
const utilityOf = (skill) => (skill.evidence ? skill.utility : null);
const masteryOf = (skill) => (skill.exposure ? skill.mastery : null);
const plusMinus = (skill) =>
  signed(skill.utility) + (skill.utility_se === null ? "" : ` ± ${skill.utility_se.toFixed(3)}`);

function statusBadge({ status, advised }) {
  const advice = advised.length ? `, would be ${advised.join(" or ")}` : "";
  return badge((status === "benched" ? "benched (tried less often)" : status) + advice, STATUSES[status]);
}

function nameCell({ id, title }) {
  return element("div", {}, skillLink(id, title), title !== id && element("small", {}, id));
}

// A column sorts by `value`, and shows it unless it has a `cell`. Those of `detail` go with the paper's figures.
const COLUMNS = {
  skill: { name: "Skill", value: (skill) => skill.title, cell: nameCell },
  verdict: { name: "Verdict", value: (skill) => (skill.verdict ? VERDICTS.indexOf(skill.finding) : null), cell: (skill) => skill.verdict },
  effect: { name: "Effect (interval)", value: (skill) => skill.effect, cell: (skill) => skill.figures, isNumber: true },
  cost: { name: "Cost", value: (skill) => skill.costs || null },
  status: { name: "Status", value: (skill) => STATUS_ORDER.indexOf(skill.status), cell: statusBadge },
  family: { name: "Family", value: (skill) => skill.family },
  level: { name: "Level", value: (skill) => skill.level },
  proposed: { name: "Came at step", value: (skill) => skill.proposed, isNumber: true },
  left: { name: "Left at step", value: (skill) => skill.exited, isNumber: true },
  episodes: { name: "Episodes", value: (skill) => skill.exposure, cell: (skill) => count(skill.exposure), isNumber: true },
  evidence: { name: "Evidence", value: (skill) => skill.evidence, isNumber: true, detail: true },
  utility: { name: "Utility", value: utilityOf, cell: plusMinus, isNumber: true, detail: true },
  mastery: { name: "Mastery", value: masteryOf, cell: (skill) => skill.mastery.toFixed(2), isNumber: true, detail: true },
};
const collator = new Intl.Collator("en", { numeric: true });

// Skills without a value come last, whichever the direction.
const byColumn =
  ({ value }, direction) =>
  (first, second) => {
    const [a, b] = [value(first), value(second)];
    if (a === null || b === null) return (a === null) - (b === null);
    return direction * (typeof a === "string" ? collator.compare(a, b) : a - b);
  };

function columnsOf({ skills, sections, kind }) {
  const varies = (key) => new Set(skills.map(COLUMNS[key].value)).size > 1;
  const unwanted = {
    status: kind === "trial" && skills.every(({ status }) => ["active", "incubating"].includes(status)),
    level: !varies("level"),
    proposed: !varies("proposed"),
    episodes: "plane" in sections,
  };
  return Object.keys(COLUMNS).filter((key) => {
    const { value, detail } = COLUMNS[key];
    return !unwanted[key] && (!detail || "plane" in sections) && skills.some((skill) => value(skill) !== null);
  });
}

function setUpTable(report) {
  const { skills } = report;
  const keys = columnsOf(report);
  if (report.kind === "trial") COLUMNS.episodes.name = "Runs";
  const filters = [
    { key: "verdict", values: VERDICTS, of: (skill) => skill.finding },
    { key: "status", values: STATUS_ORDER, of: (skill) => skill.status },
    { key: "level", values: ["task", "step"], of: (skill) => skill.level },
  ];
  for (const { key, values, of } of filters) {
    const select = find(`#${key}`);
    select.append(...values.filter((value) => skills.some((skill) => of(skill) === value)).map((value) => new Option(value)));
    select.parentElement.hidden = !keys.includes(key);
    select.onchange = () => setQuery("skills", { [key]: select.value, page: "" });
  }
  find("#search").oninput = ({ target }) => setQuery("skills", { search: target.value, page: "" });
  const searched = ["id", "title", "principle", "when_to_apply", "family", "status", "verdict", "advised"];
  const texts = new Map(skills.map((skill) => [skill, searched.map((key) => skill[key]).join("\n").toLowerCase()]));
  const ranked = skills.toSorted(byColumn(COLUMNS.episodes, -1)).sort(byColumn(COLUMNS.verdict, 1));
  const pageOf = pager(find("#skills-pager"), SKILLS_PER_PAGE, (page) => setQuery("skills", { page }));

  const table = stackedTable(keys.map((key) => COLUMNS[key].name), []);
  const headers = table.querySelectorAll("th");
  headers.forEach((header, index) => {
    const { name, isNumber } = COLUMNS[keys[index]];
    const falls = () => (header.ariaSort ? header.ariaSort === "ascending" : isNumber);
    const sort = () => setQuery("skills", { sort: (falls() ? "-" : "") + keys[index], page: "" });
    header.replaceChildren(element("button", { onclick: sort }, name));
    header.classList.toggle("number", Boolean(isNumber));
  });
  find("#skills .scroll").append(table);

  function row(skill) {
    const cells = keys.map((key) => {
      const { name, value, cell = value, isNumber } = COLUMNS[key];
      return labelledCell(name, value(skill) !== null && cell(skill), isNumber ? "number" : "");
    });
    return element("tr", {}, ...cells);
  }

  followQuery(["search", "sort", "page", ...filters.map(({ key }) => key)], (search, sort, page, ...wanted) => {
    const key = [sort.replace("-", ""), "status", "verdict", "skill"].find((each) => keys.includes(each));
    const direction = sort === `-${key}` ? -1 : 1;
    headers.forEach((header, index) => {
      if (keys[index] === key) header.ariaSort = direction < 0 ? "descending" : "ascending";
      else header.removeAttribute("aria-sort");
    });
    if (find("#search").value !== search) find("#search").value = search;
    filters.forEach((filter, index) => (find(`#${filter.key}`).value = wanted[index]));
    const words = search.toLowerCase().split(/\s+/);
    const matches = ranked.filter(
      (skill) =>
        filters.every(({ of }, index) => ["", of(skill)].includes(wanted[index])) &&
        words.every((word) => texts.get(skill).includes(word)),
    );
    table.tBodies[0].replaceChildren(...pageOf(matches.sort(byColumn(COLUMNS[key], direction)), page).map(row));
    find("#skills .empty").hidden = matches.length > 0;
  });
}
