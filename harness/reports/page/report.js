// The list of cases, its filters, and the grid's keys. Text enters the page only through textContent.
const PAGE = 100;
const LEFT_OUT = -1;
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const states = data.states.map((state) => state.split(" "));
const rows = data.rows.map(([id, column, round, state, headline, command, evidence]) => {
  return { id, column, round, state: states[state], headline, command, evidence };
});
let program = ""; // chosen in the grid
let matching = [];

function make(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

// One bar for each digit: 0 is none and 9 is full height. The least is still tall enough to see.
function strip(digits, className) {
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  const bars = [...digits].map((digit, x) => (digit === "0" ? "" : `M${x} 11v-${+digit + 2}h1V11z`));
  path.setAttribute("d", bars.join(""));
  svg.setAttribute("viewBox", `0 0 ${digits.length} 11`);
  svg.setAttribute("preserveAspectRatio", "none");
  svg.setAttribute("aria-hidden", "true");
  svg.setAttribute("class", `strip ${className}`);
  svg.append(path);
  return svg;
}

function axis(...labels) {
  const line = make("div", "axis quiet");
  line.append(...labels.map((label) => make("span", "", label)));
  return line;
}

function picture(damage) {
  const figure = make("figure", "");
  figure.append(
    make("figcaption", "", damage.words),
    strip(damage.heights, "whole"),
    axis("0", "the whole buffer; taller is more wrong", damage.end),
    strip(damage.marks, "close"),
    axis(damage.from, "close up; a mark is a wrong element", damage.to),
  );
  return figure;
}

function block(title, text) {
  const body = make("pre", title === "reproduce" ? "command" : "", text);
  body.tabIndex = 0;
  return [make("h3", "", title), body];
}

function evidenceOf(row) {
  const body = make("div", "evidence");
  const evidence = data.evidence[row.evidence];
  if (evidence?.damage) body.append(picture(evidence.damage));
  for (const [title, text] of evidence?.parts ?? []) body.append(...block(title, text));
  if ([row.headline, row.command, row.evidence].includes(LEFT_OUT)) {
    body.append(make("p", "quiet", "This page had no room for all of this case's evidence. The run's journal has it."));
  }
  const names = { "\x01": data.cases[row.id], "\x02": data.targets[row.column] };
  const command = data.commands[row.command]?.replace(/[\x01\x02]/g, (mark) => names[mark]);
  if (command) body.append(...block("reproduce", command));
  return body;
}

function entry(row) {
  const [outcome, verdict, alarm] = row.state;
  const tone = alarm === "red" ? "red" : verdict === "ok" ? outcome : "known";
  const opens = row.evidence !== undefined || data.commands[row.command] !== "";
  const item = make(opens ? "details" : "div", "case");
  const line = make(opens ? "summary" : "div", "line");
  const name = make("span", "name");
  name.append(make("code", "", data.cases[row.id]));
  if (data.columns.length > 1) name.append(" ", make("span", "quiet", data.columns[row.column]));
  if (row.round > 1) name.append(" ", make("span", "quiet", `round ${row.round}`));
  name.append(make("span", "headline", data.headlines[row.headline]));
  line.append(make("span", `mark ${tone}`, verdict === "fixed" ? "fixed" : outcome), name);
  const damage = data.evidence[row.evidence]?.damage;
  if (damage) line.append(strip(damage.heights, "small"));
  item.append(line);
  item.addEventListener("toggle", () => item.append(evidenceOf(row)), { once: true });
  return item;
}

function showMore() {
  const list = byId("list");
  list.append(...matching.slice(list.children.length, list.children.length + PAGE).map(entry));
  byId("more").hidden = list.children.length === matching.length;
  const shown = byId("more").hidden ? "" : `; the first ${list.children.length} are shown`;
  const unlisted = data.unlisted ? ` Another ${data.unlisted} are only in the journal.` : "";
  byId("status").textContent =
    `${matching.length} of ${rows.length} cases${program && `, in ${program}`}${shown}.${unlisted}`;
}

// A test of whether a row holds the word. Each distinct text is searched once, however many rows share it.
function holds(word) {
  const found = (texts) => texts.map((text) => text.toLowerCase().includes(word));
  const [cases, columns, headlines] = [data.cases, data.columns, data.headlines].map(found);
  const evidence = found(data.evidence.map(({ parts }) => parts.map(([, text]) => text).join("\n")));
  return (row) => cases[row.id] || columns[row.column] || headlines[row.headline] || evidence[row.evidence];
}

function filter() {
  const [outcome, target, search] = ["outcome", "target", "search"].map((id) => byId(id).value);
  const tests = search.toLowerCase().split(/\s+/).filter(Boolean).map(holds);
  if (outcome) tests.push((row) => row.state.includes(outcome));
  if (target) tests.push((row) => row.column === +target);
  if (program) tests.push((row) => data.programs[row.id] === program);
  matching = rows.filter((row) => tests.every((test) => test(row)));
  byId("list").replaceChildren();
  showMore();
  const first = byId("list").firstElementChild;
  if (first && matching[0].state.includes("red")) first.open = true;
}

function choose(button) {
  const cell = button?.parentElement;
  byId("grid").querySelector("[aria-current]")?.removeAttribute("aria-current");
  button?.setAttribute("aria-current", "true");
  program = cell ? cell.parentElement.cells[0].textContent : "";
  byId("target").value = cell ? cell.cellIndex - 1 : "";
  byId("outcome").value = byId("search").value = "";
  filter();
  byId("status").scrollIntoView({ block: "nearest" });
}

// The grid is one stop for the Tab key, and the arrow keys move within it.
function setUpGrid(grid) {
  const steps = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
  const buttons = [...grid.querySelectorAll("button")];
  const stopAt = (stop) => buttons.forEach((button) => (button.tabIndex = button === stop ? 0 : -1));
  stopAt(buttons[0]);
  grid.addEventListener("focusin", (event) => stopAt(event.target));
  grid.addEventListener("click", (event) => event.target.matches("button") && choose(event.target));
  grid.addEventListener("keydown", (event) => {
    if (!steps[event.key]) return;
    event.preventDefault();
    const [down, right] = steps[event.key];
    let cell = event.target.parentElement;
    do cell = grid.rows[cell.parentElement.rowIndex + down]?.cells[cell.cellIndex + right];
    while (cell && !cell.querySelector("button"));
    cell?.querySelector("button").focus();
  });
}

setUpGrid(byId("grid"));
byId("filters").addEventListener("input", filter);
byId("filters").addEventListener("submit", (event) => event.preventDefault());
byId("clear").addEventListener("click", () => choose(null));
byId("more").addEventListener("click", showMore);
filter();
