// Each audit's answer, with the rows behind it.

const OUTCOMES = {
  passed: { hue: "green", sign: "✓" },
  failed: { hue: "vermilion", sign: "✕" },
  noted: { hue: "orange", sign: "▲" },
  "not checkable": { hue: "grey", sign: "○" },
};

function auditTable(rows) {
  function cell([column, value]) {
    if (column.includes("skill") && skillsById.has(value)) return skillLink(value);
    const fraction = typeof value === "number" && !Number.isInteger(value);
    return fraction ? String(Number(value.toPrecision(4))) : [value].flat().join(", ");
  }

  const header = Object.keys(rows[0]).map((column) => column.replaceAll("_", " "));
  const cells = rows.map((row) => Object.entries(row).map(cell));
  return element("div", { className: "scroll", tabIndex: 0 }, stackedTable(header, cells));
}

function setUpAudits({ audits }) {
  for (const { name, question, status, verdict, rows } of audits) {
    find("#audits").append(
      element(
        "details",
        { open: status === "failed" },
        element("summary", {}, badge(status, OUTCOMES[status]), element("strong", {}, question), paragraph(verdict)),
        note(element("code", {}, `${name}.sql`), rows.length ? " gives as evidence:" : " has no rows to show."),
        rows.length > 0 && auditTable(rows),
      ),
    );
  }
}
