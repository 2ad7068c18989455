"use strict";
// The page is whole without this script. It only hides what does not match, and writes no markup.
const { term, quotes, fields, shortestId, cases } = JSON.parse(document.getElementById("data").textContent);
const input = document.getElementById("query");
const rows = [...document.querySelectorAll("#groups li")]; // in the order of `cases`
const groups = [...document.querySelectorAll("#groups details")];
const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

function parsed([, field, sign, ...spellings]) {
  const text = spellings.join("").replace(new RegExp(`^[${quotes} ]+|[${quotes} ]+$`, "g"), "");
  const said = `${sign === "=" ? "exactly " : ""}"${text}" in ${field ?? "any field"}`;
  return { field, said, sought: sign === "=" ? `\n${text}\n` : text };
}

function has(texts, { field, sought }) {
  const looked = (name) => (field ? name === field : name !== "id" || sought.length >= shortestId);
  return fields.some((name, at) => looked(name) && texts[at].includes(sought));
}

function search() {
  const terms = [...input.value.toLowerCase().matchAll(new RegExp(term, "g"))].map(parsed);
  const found = new Map();
  cases.forEach((texts, at) => {
    const match = terms.every((each) => has(texts, each));
    const group = rows[at].closest("details");
    rows[at].hidden = !match;
    if (match) found.set(group, (found.get(group) ?? 0) + 1);
  });
  let shown = 0, total = 0;
  for (const group of groups) {
    const count = found.get(group) ?? 0;
    group.hidden = !count;
    if (!count) continue;
    group.open = ++shown <= 20 && count <= 10;
    group.querySelector(".tally").textContent = counted(count, "case");
    total += count;
  }
  document.getElementById("tally").textContent = total
    ? `${counted(total, "case")}, ${counted(shown, "failure")}`
    : `No case matches. Looked for ${terms.map((each) => each.said).join(" and ")}, in ${counted(cases.length, "case")}.`;
}

// The query is kept in the address, so that a search can be linked to and survives going back.
function keep() {
  history.replaceState(null, "", `#${new URLSearchParams({ q: input.value })}`);
}
// A case's page has no script, so its link says only "#back". A tab's name outlasts the visit.
function restore() {
  const isBack = location.hash === "#back";
  input.value = new URLSearchParams(isBack ? window.name : location.hash.slice(1)).get("q") ?? "";
  if (isBack) keep();
  search();
}
addEventListener("click", () => (window.name = `${new URLSearchParams({ q: input.value })}`));
input.addEventListener("input", () => {
  search();
  keep();
});
addEventListener("hashchange", restore);
input.hidden = false;
restore();
