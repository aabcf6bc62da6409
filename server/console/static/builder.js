// The builder's form. Every rule is the server's: this shows the parts that apply, and asks it for previews and tools.

const form = document.getElementById("builder");
const all = (selector, within = form) => [...within.querySelectorAll(selector)];
const control = (name) => form.elements.namedItem(name);
const lines = (text) => text.split("\n").map((line) => line.trim()).filter(Boolean);
const UNREACHABLE = "Watchbill did not answer. Check that it runs, and that you are still signed in.";

function showWhatApplies() {
  for (const element of all("[data-when]")) {
    element.hidden = !element.dataset.is.split(" ").includes(control(element.dataset.when).value);
  }
  const command = document.getElementById("command-part");
  if (command.querySelector("summary").hidden) command.open = true;
}

// The schedule

const schedule = document.getElementById("schedule");
const mode = () => control("schedule.mode").value;
const QUICK = ["days", "time", "hours"];
let latest = 0;
let edits = 0;
let pause;

// Asks about the form as it is at the call. Only the answer to an edit fills in the other mode: a switch never does.
function preview(isEdit, delay) {
  const fields = [...new FormData(form)].filter(([name]) => /^(csrf|stored_cron|schedule\..*)$/.test(name));
  const [turn, edit, typedIn] = [++latest, isEdit && ++edits, mode()];
  const ask = async () => {
    const answer = await fetch("/preview", { method: "POST", body: new URLSearchParams(fields) })
      .then((response) => response.json())
      .catch(() => ({ errors: { "": UNREACHABLE } }));
    if (edit === edits && answer.cron) carryOver(typedIn, answer);
    if (turn === latest) show(answer);
    else if (edit === edits) preview(false, 0); // the mode was switched before this edit had been carried over
  };
  if (isEdit) clearTimeout(pause);
  const timer = setTimeout(ask, delay);
  if (isEdit) pause = timer;
}

function show({ errors, html }) {
  for (const input of all("input:not([type=checkbox], [type=radio])", schedule)) {
    input.setAttribute("aria-invalid", input.name in errors);
  }
  for (const outdated of all(".notes .error", schedule)) outdated.remove();
  document.getElementById("preview-mistake").textContent = Object.values(errors).join(" ");
  if (html) document.getElementById("preview").innerHTML = html;
}

function carryOver(typedIn, { cron, quick }) {
  if (typedIn === "quick") fill("cron", cron);
  else for (const name of QUICK) fill(name, quick?.[name] ?? "");
  describeQuick();
}

function fill(name, text) {
  for (const input of all(`[name="schedule.${name}"]`)) {
    if (input.type === "checkbox") input.checked = lines(text).includes(input.value);
    else input.value = text;
  }
}

function describeQuick() {
  const time = control("schedule.time").value;
  document.getElementById("beyond-quick").hidden = Boolean(time) || !control("schedule.cron").value;
  for (const hour of all('[name="schedule.hours"]')) {
    hour.parentElement.classList.toggle("own", time !== "" && Number(hour.value) === parseInt(time, 10));
  }
}

schedule.addEventListener("input", ({ target }) => {
  const isEdit = target.closest('[data-when="schedule.mode"]') !== null;
  describeQuick();
  preview(isEdit, isEdit ? 120 : 0);
});

// The tool picker. The patterns in the text box are what is saved; the ticks only follow and edit them.

const fits = (pattern, name) =>
  new RegExp(`^${pattern.replace(/[.+^${}()|[\]\\]/g, "\\$&").replaceAll("*", ".*").replaceAll("?", ".")}$`).test(name);

function tick(picker) {
  const patterns = lines(picker.querySelector("textarea").value);
  for (const box of all(".tool input", picker)) {
    box.checked = patterns.some((pattern) => fits(pattern, box.value));
    box.disabled = box.checked && !patterns.includes(box.value);
  }
  for (const toolset of all("[data-toolset]", picker)) {
    const granted = patterns.some((pattern) => fits(pattern.split(".")[0], toolset.dataset.toolset));
    toolset.querySelector("[data-granted]").hidden = !granted;
  }
}

function pick(picker, target) {
  const text = picker.querySelector("textarea");
  if (target !== text) {
    const others = lines(text.value).filter((pattern) => pattern !== target.value && pattern !== "[]");
    text.value = (target.checked ? [...others, target.value] : others).join("\n");
    text.rows = Math.max(2, Math.min(others.length + 1, 12));
  }
  tick(picker);
}

async function listTools(toolset) {
  const list = toolset.querySelector("[data-tools]");
  if (list.querySelector(".tool")) return;
  list.textContent = "Asking for its tools…";
  const response = await fetch(`/toolsets/${encodeURIComponent(toolset.dataset.toolset)}`).catch(() => null);
  if (response?.ok && !response.redirected) list.innerHTML = await response.text();
  else list.textContent = UNREACHABLE;
  tick(toolset.closest("[data-picker]"));
}

// Rows: a crew's members and a filter's questions

const ROW_ACTIONS = {
  add(_, rows) {
    const pattern = rows.querySelector(":scope > template");
    const label = `new${Math.random().toString(36).slice(2, 8)}`;
    pattern.insertAdjacentHTML("beforebegin", pattern.innerHTML.replaceAll(".*.", `.${label}.`));
    const [place, first] = all("input", pattern.previousElementSibling);
    place.value = label;
    first.focus();
  },
  up: (row) => row.previousElementSibling && row.after(row.previousElementSibling),
  down: (row) => row.nextElementSibling.matches("[data-row]") && row.before(row.nextElementSibling),
  remove(row, rows) {
    row.remove();
    rows.querySelector('[data-do="add"]').focus();
  },
};

let unsaved = "unsaved" in form.dataset;

form.addEventListener("input", ({ target }) => {
  unsaved = true;
  showWhatApplies();
  if (target.closest("[data-picker]")) pick(target.closest("[data-picker]"), target);
});
form.addEventListener("click", ({ target }) => {
  if ("leave" in target.dataset) unsaved = false;
  if (!target.dataset.do) return;
  unsaved = true;
  ROW_ACTIONS[target.dataset.do](target.closest("[data-row]"), target.closest("[data-rows]"));
});
form.addEventListener("toggle", ({ target }) => target.open && target.dataset.toolset && listTools(target), true);
addEventListener("submit", ({ target, defaultPrevented }) => {
  if (!defaultPrevented && target.matches("#builder, #removal")) unsaved = false;
});
addEventListener("beforeunload", (event) => unsaved && event.preventDefault());

for (const zone of ["UTC", ...Intl.supportedValuesOf("timeZone")]) document.getElementById("zones").append(new Option(zone));
all("[data-picker]").forEach(tick);
showWhatApplies();
describeQuick();
