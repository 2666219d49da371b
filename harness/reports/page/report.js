// The list of cases, its filters, and the grid's keys. Text enters the page only through textContent.
// What is chosen lives in the address, as in #program=p2/gemm&outcome=wrong, #cause=1 or #case=p2/seq5[n=1].
const PAGE = 100;
const LEFT_OUT = -1;
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const states = data.states.map((state) => state.split(" "));
const rows = data.rows.map(([id, column, round, state, headline, command, evidence]) => {
  return { id, column, round, state: states[state], headline, command, evidence };
});
for (const [cause, members] of Object.entries(data.causes)) members.forEach((index) => (rows[index].cause = cause));
const FILTERS = ["outcome", "target", "program", "cause", "search"];
let view = {}; // the address, read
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
  const body = make("pre", "", text);
  body.tabIndex = 0;
  return [make("h3", "", title), body];
}

// A page served without TLS has no clipboard API, but may still copy what is selected.
function addCopyButton(box) {
  const button = make("button", "", "Copy");
  button.setAttribute("aria-live", "polite");
  button.addEventListener("blur", () => (button.textContent = "Copy"));
  button.addEventListener("click", async () => {
    const command = box.querySelector("pre");
    try {
      await navigator.clipboard.writeText(command.textContent);
      button.textContent = "Copied";
    } catch {
      getSelection().selectAllChildren(command);
      button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
    }
  });
  box.append(button);
}

function address(parts) {
  const given = Object.entries(parts).filter(([, value]) => value);
  return `#${new URLSearchParams(given)}`.replaceAll("%2F", "/");
}

function placeOf(row) {
  const on = data.columns.length > 1 && data.columns[row.column];
  return { case: data.cases[row.id], on, round: row.round > 1 && row.round };
}

function link(parts, text) {
  return Object.assign(make("a", "", text), { href: address(parts) });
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
  if (command) {
    const box = make("div", "copyable");
    box.append(make("pre", "command", command));
    addCopyButton(box);
    body.append(make("h3", "", "reproduce"), box);
  }
  const links = make("p", "");
  links.append(link(placeOf(row), "Link to this case"));
  if (row.cause) links.append(" · ", link({ cause: row.cause }, `Cause ${row.cause}`));
  body.append(links);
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
  line.addEventListener("click", () => {
    if (opens && !item.open) remember({ ...filtersOf(view), ...placeOf(row) });
    else if (item.open && view.case === data.cases[row.id]) remember(filtersOf(view), "replaceState");
  });
  return item;
}

function showMore() {
  const list = byId("list");
  list.append(...matching.slice(list.children.length, list.children.length + PAGE).map(entry));
  byId("more").hidden = list.children.length === matching.length;
  const shown = byId("more").hidden ? "" : `; the first ${list.children.length} are shown`;
  const unlisted = data.unlisted ? ` Another ${data.unlisted} are only in the journal.` : "";
  byId("status").textContent =
    `${matching.length} of ${rows.length} cases${view.program ? `, in ${view.program}` : ""}${shown}.${unlisted}`;
}

// A test of whether a row holds the word. Each distinct text is searched once, however many rows share it.
function holds(word) {
  const found = (texts) => texts.map((text) => text.toLowerCase().includes(word));
  const [cases, columns, headlines] = [data.cases, data.columns, data.headlines].map(found);
  const evidence = found(data.evidence.map(({ parts }) => parts.map(([, text]) => text).join("\n")));
  return (row) => cases[row.id] || columns[row.column] || headlines[row.headline] || evidence[row.evidence];
}

function filtersOf(parts) {
  return Object.fromEntries(FILTERS.map((name) => [name, parts[name]]));
}

function remember(parts, how = "pushState") {
  view = parts;
  if (address(parts) !== (location.hash || "#")) history[how](null, "", address(parts));
}

// Draws the list as the view says. It gives the element of the case that the view names.
function filter() {
  const tests = (view.search ?? "").toLowerCase().split(/\s+/).filter(Boolean).map(holds);
  if (view.target) tests.push((row) => data.columns[row.column] === view.target);
  if (view.program) tests.push((row) => data.programs[row.id] === view.program);
  if (view.cause) tests.push((row) => row.cause === view.cause);
  matching = rows.filter((row) => tests.every((test) => test(row)));
  const named = matching.find((row) => {
    const here = !view.on || data.columns[row.column] === view.on;
    return data.cases[row.id] === view.case && here && (!view.round || row.round === +view.round);
  });
  // Until an outcome is chosen, the list has what needs attention, if that is what is being asked about.
  const red = (row) => row.state.includes("red");
  const outcome = view.outcome || ((named ? red(named) : matching.some(red)) ? "red" : "all");
  if (outcome !== "all") matching = matching.filter((row) => row.state.includes(outcome));
  if (matching.indexOf(named) >= PAGE) matching = [named, ...matching.filter((row) => row !== named)];
  showFilters({ ...view, outcome });
  byId("list").replaceChildren();
  showMore();
  if (view.case && !named) byId("status").textContent += ` ${view.case} is not among them.`;
  const item = byId("list").children[Math.max(0, matching.indexOf(named))];
  if (item && (named || red(matching[0]))) item.open = true;
  return matching.includes(named) ? item : null;
}

function showFilters(shown) {
  for (const name of FILTERS) {
    if (byId(name).value !== (shown[name] || "")) byId(name).value = shown[name] || "";
    byId(name).classList.toggle("chosen", !["", "all"].includes(byId(name).value));
  }
  byId("about").textContent = byId("program").selectedOptions[0]?.title ?? "";
  document.querySelectorAll("[aria-current]").forEach((old) => old.removeAttribute("aria-current"));
  const line = [...byId("grid").rows].find((line) => view.program && line.dataset.program === view.program);
  const cells = [...(line?.cells ?? [])].slice(1).filter((cell) => !view.target || cell.dataset.target === view.target);
  for (const current of [...cells.map((cell) => cell.querySelector("button")), byId(`cause-${view.cause}`)]) {
    current?.setAttribute("aria-current", "true");
  }
}

function change(filters, how) {
  remember({ ...filtersOf(view), ...filters }, how);
  filter();
}

function choose(button) {
  const cell = button.parentElement;
  change({ program: cell.parentElement.dataset.program, target: cell.dataset.target });
  byId("status").scrollIntoView({ block: "nearest" });
}

// On arriving by a link, a reload or Back.
function follow() {
  view = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  const item = filter();
  const card = byId(`cause-${view.cause}`);
  card?.querySelector("details")?.setAttribute("open", "");
  const goal = item ?? byId(view.at) ?? card ?? (view.case || FILTERS.some((name) => view[name]) ? byId("cases") : null);
  goal?.scrollIntoView();
  if (goal?.matches(".case, .cause")) (goal.querySelector(":scope > summary") ?? goal).focus({ preventScroll: true });
}

function setUpCause(card) {
  const [, ...others] = data.causes[card.dataset.cause].map((index) => rows[index]);
  const fold = card.querySelector("details");
  const fill = () => {
    const list = make("ul", "");
    for (const row of others.slice(0, PAGE)) {
      const item = list.appendChild(make("li", ""));
      const where = data.columns.length > 1 ? `${data.columns[row.column]}: ` : "";
      item.append(link(placeOf(row), data.cases[row.id]), make("span", "quiet", ` ${where}${data.headlines[row.headline] ?? ""}`));
    }
    fold.append(list, link({ cause: card.dataset.cause, at: "cases" }, `List all ${others.length + 1}`));
  };
  fold?.addEventListener("toggle", fill, { once: true });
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
document.querySelectorAll(".cause").forEach(setUpCause);
document.querySelectorAll(".copyable").forEach(addCopyButton);
byId("filters").addEventListener("input", ({ target: { id, value } }) => {
  // Back undoes a whole search, and not a letter of it.
  change({ [id]: value }, id === "search" && view.search && !view.case ? "replaceState" : "pushState");
});
byId("filters").addEventListener("submit", (event) => event.preventDefault());
byId("clear").addEventListener("click", () => change({ ...filtersOf({}), outcome: "all" }));
byId("more").addEventListener("click", showMore);
for (const anchor of document.querySelectorAll("nav a")) {
  const at = anchor.hash.slice(1); // going to a section keeps the filters
  anchor.addEventListener("click", () => (anchor.href = address({ ...filtersOf(view), at })));
}
// A link to the present address changes nothing, but should still lead there.
document.addEventListener("click", (event) => event.target.closest("a")?.hash === location.hash && follow());
addEventListener("hashchange", follow);
follow();
