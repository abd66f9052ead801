// Building the page. Strings become text nodes, so nothing from the ledger is ever parsed as markup.

const find = (selector) => document.querySelector(selector);
const count = (number) => number.toLocaleString("en");
const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const signed = (number) => `${number < 0 ? "−" : "+"}${Math.abs(number).toFixed(3)}`;

async function pageData() {
  const bytes = Uint8Array.from(atob(find("#data").textContent), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter((child) => child !== null && child !== false));
  return node;
}

const paragraph = (...children) => element("p", {}, ...children);
const note = (...children) => element("p", { className: "note" }, ...children);
const notice = (...children) => element("p", { className: "empty" }, ...children);

function badge(text, { hue, sign }) {
  const node = element("span", { className: "badge" }, text);
  node.dataset.sign = sign;
  node.style.setProperty("--hue", `var(--${hue})`);
  return node;
}

// Returns a function that takes a list and a page's number, from 1, and gives that page of it.
function pager(node, size, turnTo) {
  let number;
  const range = element("span", { role: "status" });
  const previous = element("button", { onclick: () => turnTo(number - 1) }, "Previous");
  const next = element("button", { onclick: () => turnTo(number + 1) }, "Next");
  node.append(range, previous, next);

  return (items, wanted) => {
    number = Math.max(1, Math.min(Math.floor(wanted) || 1, Math.ceil(items.length / size)));
    const first = (number - 1) * size;
    const page = items.slice(first, first + size);
    range.textContent = items.length
      ? `${count(first + 1)}–${count(first + page.length)} of ${count(items.length)}`
      : "";
    previous.hidden = next.hidden = items.length <= size;
    previous.disabled = first === 0;
    next.disabled = first + size >= items.length;
    return page;
  };
}

// On a narrow screen each row becomes a block, in which a cell is labelled with its column.
function labelledCell(label, content, className = "") {
  const node = element("td", { className }, content);
  node.dataset.label = label;
  return node;
}

function stackedTable(header, rows) {
  const names = header.map((name) => element("th", { scope: "col" }, name));
  const row = (cells) => element("tr", {}, ...cells.map((cell, index) => labelledCell(header[index], cell)));
  return element(
    "table",
    { className: "stacked" },
    element("thead", {}, element("tr", {}, ...names)),
    element("tbody", {}, ...rows.map(row)),
  );
}
