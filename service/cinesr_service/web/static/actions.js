// The study's buttons. They never move: one that does not apply to the chosen scope is disabled.
import { address, refresh } from "./live.js";

const bar = document.getElementById("actions");
const dialog = document.getElementById("question");
const outcome = document.getElementById("outcome");
const [stackChoice, destinationChoice] = bar.querySelectorAll("select");
const buttons = [...bar.querySelectorAll("button")];
const SHOWN_MS = 8000;
const CONSEQUENCES = {
  Send: "It was made in shadow. It will be stored at the destination, where people can read it.",
  Release: "This lifts the holds that are ticked, and what they kept back is then sent.",
  Reprocess: "This makes a new series with the current model. The earlier one stays where it is.",
  Cancel:
    "No more of it is sent, and what was sent stays where it is. " +
    "For a wrong patient use Withdraw, which also stops series that are still to come.",
  Withdraw:
    "Nothing more of this study is sent, nor any series of it that is still to come. " +
    "The page then lists what you must remove at each destination.",
};
let busy = false;
let hiding = null;

const state = () => JSON.parse(document.querySelector("#offers data").value);
const chosen = (choice) => choice.selectedOptions[0].text;

function setOptions(choice, options) {
  const present = [...choice.options].slice(1).map(({ text, value }) => [text, value]);
  if (JSON.stringify(present) === JSON.stringify(options)) return;
  const value = choice.value;
  choice.length = 1;
  for (const option of options) choice.add(new Option(...option));
  choice.value = options.some((option) => option[1] === value) ? value : "";
}

function update() {
  const { offers, stacks } = state();
  const names = new Set(offers.map((offer) => offer.destination).filter(Boolean));
  const judged = stacks.filter((stack) => stack.id);
  setOptions(stackChoice, judged.map((stack) => [`${stack.name}, ${stack.series}`, `${stack.id}`]));
  setOptions(destinationChoice, [...names].map((name) => [name, name]));
  const offer = offers.find(
    ({ stack_id, destination }) =>
      `${stack_id ?? ""}` === stackChoice.value && (destination ?? "") === destinationChoice.value,
  );
  for (const button of buttons) button.disabled = !offer.actions.includes(button.name);
  bar.querySelector("[name=resend]").textContent = offer.first_sending ? "Send" : "Resend";
}

function holdChoice(hold) {
  const label = document.createElement("label");
  const box = Object.assign(document.createElement("input"), { type: "checkbox", checked: true });
  box.value = hold.ids.join();
  label.append(box, `${hold.series[0].toUpperCase()}${hold.series.slice(1)}: ${hold.reason}`);
  return label;
}

// Resolves to the IDs of the holds that were left ticked, or to null if the person went back.
function ask(label) {
  const inScope = (hold) => !stackChoice.value || `${hold.stack_id}` === stackChoice.value;
  const holds = label === "Release" ? state().holds.filter((h) => h.releasable && inScope(h)) : [];
  const what = stackChoice.value ? chosen(stackChoice) : "this study";
  const where = destinationChoice.value ? ` for ${chosen(destinationChoice)}` : "";
  const yes = dialog.querySelector("[value=yes]");
  const ticked = () => [...dialog.querySelectorAll("input:checked")];
  dialog.querySelector("h2").textContent = `${label} ${what}${where}?`;
  dialog.querySelector(".patient").textContent = document.querySelector("h1").textContent;
  dialog.querySelector(".consequence").textContent = CONSEQUENCES[label];
  dialog.querySelector(".choices").replaceChildren(...holds.map(holdChoice));
  yes.textContent = `Yes, ${label.toLowerCase()}`;
  dialog.oninput = () => (yes.disabled = label === "Release" && !ticked().length);
  dialog.oninput();
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () =>
      resolve(dialog.returnValue ? ticked().flatMap((box) => box.value.split(",")) : null);
  });
}

function tell(text, tone) {
  Object.assign(outcome, { textContent: text, className: `note ${tone}`, hidden: false });
  clearTimeout(hiding);
  hiding = setTimeout(() => (outcome.hidden = true), SHOWN_MS);
}

async function act({ name, textContent: label }) {
  const url = address(`/api/studies/${bar.dataset.study}/${name}`);
  for (const choice of [stackChoice, destinationChoice]) {
    if (choice.value) url.searchParams.set(choice.name, choice.value);
  }
  const holdIds = label in CONSEQUENCES ? await ask(label) : [];
  if (!holdIds) return;
  for (const id of holdIds) url.searchParams.append("hold", id);
  try {
    const response = await fetch(url, { method: "POST" });
    if (response.ok) tell(`${label} was accepted.`, "good");
    else tell((await response.json()).detail, "warn");
  } catch {
    tell(`${label} got no answer. The timeline will show whether it was done.`, "bad");
  }
  await refresh();
}

bar.addEventListener("click", async ({ target, detail: clicks }) => {
  if (!buttons.includes(target) || busy || clicks > 1) return;
  busy = true;
  await act(target).finally(() => (busy = false));
});
bar.addEventListener("change", update);
document.addEventListener("refreshed", update);
update();
