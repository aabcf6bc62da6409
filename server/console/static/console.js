// Conveniences only: every page works without this script.

const SUBMIT_PAUSE = 2000;
const READING_PAUSE = 700;
const localTime = new Intl.DateTimeFormat(undefined, {
  weekday: "short", day: "numeric", month: "short", hour: "2-digit", minute: "2-digit", timeZoneName: "short",
});

function localise(root) {
  for (const time of root.querySelectorAll("time")) {
    const instant = new Date(time.dateTime);
    time.title = instant.toLocaleString();
    if ("local" in time.dataset) time.textContent = localTime.format(instant);
  }
}

// Live pages. <main data-refresh> names what to fetch, and each [data-live] part is replaced when it has changed.

const served = new Map([...document.querySelectorAll("[data-live]")].map((part) => [part.id, part.outerHTML]));

function place(fresh) {
  const old = document.getElementById(fresh.id);
  served.set(fresh.id, fresh.outerHTML);
  localise(fresh);
  if (!old) return document.getElementById(fresh.parentElement.id)?.append(fresh);

  const controls = (part) => [...part.querySelectorAll("a, button, summary")];
  const focused = controls(old).find((control) => control === document.activeElement);
  const folds = old.querySelectorAll("details");
  fresh.querySelectorAll("details").forEach((fold, index) => (fold.open ||= folds[index]?.open));
  old.replaceWith(fresh);
  if (focused) controls(fresh).find((control) => control.outerHTML === focused.outerHTML)?.focus({ preventScroll: true });
  // A click that was meant for what stood here before must not approve this.
  for (const button of fresh.querySelectorAll("[name=decision]")) {
    button.disabled = true;
    setTimeout(() => (button.disabled = false), READING_PAUSE);
  }
}

function isSelected({ id }) {
  const part = document.getElementById(id);
  return part !== null && !getSelection().isCollapsed && getSelection().containsNode(part, true);
}

async function keepFresh({ refresh, every }) {
  while (refresh) {
    await new Promise((resolve) => setTimeout(resolve, every * 1000));
    if (document.hidden) continue;
    const html = await fetch(refresh, { headers: { "Watchbill-Refresh": "1" } })
      .then((response) => (response.ok ? response.text() : null))
      .catch(() => null);
    document.getElementById("stale").hidden = html !== null;
    if (html === null) continue;
    const page = new DOMParser().parseFromString(html, "text/html");
    const changed = [...page.querySelectorAll("[data-live]")].filter((part) => served.get(part.id) !== part.outerHTML);
    const held = changed.filter(isSelected);
    changed.filter((part) => !held.includes(part)).forEach(place);
    // The next address may leave out what is held back, so this one is asked again until the selection has gone.
    if (!held.length) ({ refresh, every } = page.querySelector("main").dataset);
  }
}

// Forms

addEventListener("submit", (event) => {
  const [form, question] = [event.target, event.submitter?.dataset.confirm];
  if (event.defaultPrevented || form.method !== "post") return;
  if (form.ariaBusy || (question && !confirm(question))) return event.preventDefault();
  form.ariaBusy = "true"; // a double click is one run
  setTimeout(() => (form.ariaBusy = null), SUBMIT_PAUSE);
});

addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && event.target.matches("textarea")) {
    event.target.form?.requestSubmit();
  }
});

addEventListener("change", ({ target }) => {
  const { tickAll } = target.dataset;
  if (!tickAll) return;
  for (const box of document.querySelectorAll(`[type=checkbox][name=${tickAll}]`)) box.checked = target.checked;
});

addEventListener("click", async ({ target }) => {
  if (!target.matches("[data-copy]")) return;
  const text = target.previousElementSibling;
  getSelection().selectAllChildren(text);
  if (!navigator.clipboard) return; // plain HTTP has none, but the text is selected
  await navigator.clipboard.writeText(text.textContent);
  target.textContent = "Copied";
});

localise(document);
const section = document.querySelector(".rail [aria-current]");
section?.parentElement.scrollTo({ left: section.offsetLeft - innerWidth / 3 });
keepFresh(document.querySelector("main").dataset);
