// Keeps each element marked data-live equal to what the server would render now.
const EVERY_MS = 2000;
const shown = new Map();
const regions = () => document.querySelectorAll("[data-live]");
for (const region of regions()) shown.set(region.id, region.innerHTML);

function inUse(region) {
  const selection = getSelection();
  const selected = !selection.isCollapsed && region.contains(selection.anchorNode);
  return selected || region.querySelector("details[open]");
}

async function refresh() {
  const response = await fetch(location.pathname + location.search, {
    signal: AbortSignal.timeout(15000),
  });
  if (!response.ok) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const region of regions()) {
    const fresh = page.getElementById(region.id);
    if (!fresh || fresh.innerHTML === shown.get(region.id) || inUse(region)) continue;
    const focusable = () => [...region.querySelectorAll("a, button")];
    const focused = focusable().indexOf(document.activeElement);
    shown.set(region.id, fresh.innerHTML);
    region.replaceChildren(...fresh.childNodes);
    focusable()[focused]?.focus({ preventScroll: true });
    document.dispatchEvent(new Event("refreshed"));
  }
}

async function poll() {
  const offline = document.getElementById("offline");
  if (!document.hidden) {
    offline.hidden = await refresh().then(() => true, () => false);
  }
  setTimeout(poll, EVERY_MS);
}
if (shown.size) setTimeout(poll, EVERY_MS);

document.addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});
