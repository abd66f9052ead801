// Each audit's verdict, with the rows behind it.

const OUTCOMES = {
  passed: { hue: "green", sign: "✓" },
  failed: { hue: "vermilion", sign: "✕" },
  noted: { hue: "orange", sign: "▲" },
  "not checkable": { hue: "grey", sign: "○" },
};

function auditTable(rows, known, openWhy) {
  function cell([column, value]) {
    if (column.includes("skill") && known.has(value)) {
      return element(
        "td",
        {},
        element("button", { className: "link", onclick: () => openWhy(value) }, value),
      );
    }
    const fraction = typeof value === "number" && !Number.isInteger(value);
    return element("td", {}, fraction ? String(Number(value.toPrecision(4))) : [value].flat().join(", "));
  }

  const header = Object.keys(rows[0]).map((column) =>
    element("th", { scope: "col" }, column.replaceAll("_", " ")),
  );
  return element(
    "div",
    { className: "scroll" },
    element(
      "table",
      {},
      element("thead", {}, element("tr", {}, ...header)),
      element("tbody", {}, ...rows.map((row) => element("tr", {}, ...Object.entries(row).map(cell)))),
    ),
  );
}

function setUpAudits({ audits, skills }, openWhy) {
  const known = new Set(skills.map((skill) => skill.id));
  for (const { name, question, status, verdict, rows } of audits) {
    find("#audits").append(
      element(
        "details",
        { open: status === "failed" },
        element(
          "summary",
          {},
          badge(status, OUTCOMES[status]),
          element("strong", {}, question),
          element("p", {}, verdict),
        ),
        element(
          "p",
          { className: "note" },
          element("code", {}, `${name}.sql`),
          rows.length ? " gives as evidence:" : " has no rows to show.",
        ),
        ...(rows.length ? [auditTable(rows, known, openWhy)] : []),
      ),
    );
  }
}
