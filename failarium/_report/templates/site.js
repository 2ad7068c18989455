"use strict";
// The page is whole without this script. It only hides what does not match, and writes no markup.
const { term, fields, shortestId, cases } = JSON.parse(document.getElementById("data").textContent);
const input = document.getElementById("query");
const rows = [...document.querySelectorAll("#groups li")]; // in the order of `cases`
const groups = [...document.querySelectorAll("#groups details")];
const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

function has(texts, [, field, phrase, word]) {
  const sought = phrase ?? word;
  const looked = (name) => (field ? name === field : name !== "id" || sought.length >= shortestId);
  return fields.some((name, at) => looked(name) && texts[at].includes(sought));
}

function search() {
  const terms = [...input.value.toLowerCase().matchAll(new RegExp(term, "g"))];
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
    : "No case matches";
}

// The query is kept in the address, so that a search can be linked to and survives going back.
function restore() {
  input.value = new URLSearchParams(location.hash.slice(1)).get("q") ?? "";
  search();
}
input.addEventListener("input", () => {
  search();
  history.replaceState(null, "", `#${new URLSearchParams({ q: input.value })}`);
});
addEventListener("hashchange", restore);
input.hidden = false;
restore();
