// Keeps each element marked data-live equal to what the server would render now.
const EVERY_MS = 2000;
const shown = new Map();
const regions = () => document.querySelectorAll("[data-live]");
for (const region of regions()) shown.set(region.id, region.innerHTML);
let asked = 0;
let pressed = null; // replacing what is under a pressed pointer would swallow the click

// A page that was opened with a login in its address may not fetch relative to that.
export const address = (path) => new URL(path, location.origin);

function inUse(region) {
  const selection = getSelection();
  const selected = !selection.isCollapsed && region.contains(selection.anchorNode);
  return selected || region.contains(pressed);
}

// What is unfolded, and what has the focus, are found again by their IDs.
function replace(region, fresh) {
  const focused = region.contains(document.activeElement) && document.activeElement.id;
  const folds = [...region.querySelectorAll("details")];
  shown.set(region.id, fresh.innerHTML);
  region.replaceChildren(...fresh.childNodes);
  for (const { id, open } of folds) document.getElementById(id)?.toggleAttribute("open", open);
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

export async function refresh() {
  const turn = ++asked;
  let html = null;
  try {
    const signal = AbortSignal.timeout(15000);
    const response = await fetch(address(location.pathname + location.search), { signal });
    if (response.ok) html = await response.text();
  } catch {
    // Shown below.
  }
  if (turn !== asked) return; // an action has since asked for a newer one
  document.getElementById("offline").hidden = html !== null;
  if (html === null) return;
  const page = new DOMParser().parseFromString(html, "text/html");
  for (const region of regions()) {
    const fresh = page.getElementById(region.id);
    if (fresh && fresh.innerHTML !== shown.get(region.id) && !inUse(region)) replace(region, fresh);
  }
  document.dispatchEvent(new Event("refreshed"));
}

async function poll() {
  if (!document.hidden) await refresh();
  setTimeout(poll, EVERY_MS);
}
if (shown.size) setTimeout(poll, EVERY_MS);

document.addEventListener("pointerdown", ({ target }) => (pressed = target));
for (const end of ["pointerup", "pointercancel"]) {
  document.addEventListener(end, () => setTimeout(() => (pressed = null)));
}

// A form whose answer takes a while says so, and is not sent twice.
document.addEventListener("submit", ({ submitter: button }) => {
  if (!button?.dataset.busy) return;
  const label = button.textContent;
  Object.assign(button, { disabled: true, textContent: button.dataset.busy });
  addEventListener("pagehide", () => Object.assign(button, { disabled: false, textContent: label }));
});
