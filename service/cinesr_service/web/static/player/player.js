// Plays a stack. The page's live grid says which slices there are.
//
// Every number on show is that of the picture on show, which stays until the next has come.
import { isKept, open } from "./cine.js";
import { listenToKeys, listenToPointers } from "./input.js";
import { clamp, draw, measure } from "./picture.js";

const BEAT_MS = 1000;
const RETRY_MS = 1500;
const SLIDERS = ["zoom", "window", "level", "wipe"];

const player = document.getElementById("player");
const canvas = player.querySelector("canvas");
const message = player.querySelector(".message");
const controls = player.querySelector("form").elements;

const view = { mode: "side", centre: [0.5, 0.5], zoom: 1, window: 1, level: 0, wipe: 50 };
let framing = null; // the heart and its window, from the first slice that was opened
let wanted = null; // a slice's key
let loading = null; // its Cine
let shown = null; // { key, cine, frame }
let beat = 0; // the share of the loop at which the wanted frame starts
let playing = !matchMedia("(prefers-reduced-motion: reduce)").matches;
let retry = null;

// A key outlasts a reprocessing, and the renumbering when more slices come.
function slices() {
  const seen = new Map();
  return [...document.querySelectorAll("#slices [data-number]")].map((row) => {
    const place = `${row.dataset.job} ${row.dataset.position}`;
    seen.set(place, (seen.get(place) ?? 0) + 1);
    return { ...row.dataset, key: `${place} ${seen.get(place)}`, row };
  });
}
const find = (key) => slices().find((slice) => slice.key === key);
const frameAt = (frames) => Math.floor(beat * frames + 1e-6) % frames;
const phaseShown = () => shown?.cine.phases[shown.frame];

function say(text) {
  message.textContent = text;
  message.hidden = !text;
}

// Brings the player into line with the grid, which changes as slices come or are made anew.
function follow() {
  const playable = slices().filter((slice) => slice.cine);
  const inWork = document.querySelector("#slices [data-in-work]");
  if (!find(wanted) && playable.length) {
    const named = playable.filter((slice) => slice.job === player.dataset.job);
    const among = named.length ? named : playable;
    wanted = among[Math.floor((among.length - 1) / 2)].key;
  }
  const slice = find(wanted);
  if (slice?.cine) {
    player.hidden = false;
    if (loading?.source !== slice.cine) load(slice);
  } else {
    loading = null;
    const remade = shown?.key === wanted && (inWork || !slice);
    if (!remade) shown = null;
    if (document.querySelector("#stacks .absent")) player.hidden = true; // purged
    say(remade ? "This is its earlier result." : `Slice ${slice?.number ?? ""} has no result yet.`);
  }
  render();
}

function load(slice) {
  clearTimeout(retry);
  const query = { first: frameAt(slice.frames), framing: !framing };
  loading = open(slice.cine, query, arrived);
  if (!shown) say("Loading…");
  arrived();
}

function arrived() {
  if (!loading) return;
  if (loading.error) {
    say(`${loading.error} Trying again…`);
    clearTimeout(retry);
    retry = setTimeout(() => ((loading = null), follow()), RETRY_MS);
    return;
  }
  const frame = loading.layout && frameAt(loading.layout.frames);
  if (loading.phases[frame] && (shown?.cine !== loading || shown.frame !== frame)) {
    shown = { key: wanted, cine: loading, frame };
    if (!framing) {
      framing = loading.layout;
      resetView();
    }
    say("");
    render();
  }
  if (loading.complete) loadNeighbour();
}

// One at a time, so that the slice that is asked for next never waits long.
let neighbour = null;
function loadNeighbour() {
  if (neighbour && isKept(neighbour.source) && !neighbour.complete) return;
  const all = slices();
  const at = all.findIndex((slice) => slice.key === wanted);
  const next = [all[at + 1], all[at - 1]].find((slice) => slice?.cine && !isKept(slice.cine));
  const small = loading.bytes < 64 << 20;
  if (next && small && !(neighbour?.error && neighbour.source === next.cine)) {
    neighbour = open(next.cine, { first: frameAt(next.frames) }, arrived);
  }
}

function resetView() {
  const [left, top, right, bottom] = framing.heart;
  const [height, width] = framing.field_mm;
  view.centre = [(left + right) / 2, (top + bottom) / 2];
  view.zoom = Math.max(height, width) / Math.max((right - left) * width, (bottom - top) * height);
  [view.level, view.window] = framing.heart_window;
}

// The sliders reach both the heart's window and the file's, and never cut short what is set.
function setRanges(fileWindow) {
  const windows = [framing.heart_window, fileWindow ?? framing.heart_window];
  const widths = windows.map(([, width]) => width);
  Object.assign(controls.window, {
    min: Math.min(Math.min(...widths) / 50, view.window),
    max: Math.max(2.5 * Math.max(...widths), view.window),
  });
  Object.assign(controls.level, {
    min: Math.min(...windows.map(([level, width]) => level - width / 2), view.level),
    max: Math.max(...windows.map(([level, width]) => level + width), view.level),
  });
}

function render() {
  const all = slices();
  const numberOf = (key) => all.find((slice) => slice.key === key);
  const slice = numberOf(shown?.key ?? wanted);
  for (const { row } of all) row.ariaCurrent = row === slice?.row ? "true" : null;
  if (slice) {
    const series = slice.series ? ` · series ${slice.series}` : "";
    player.querySelector(".caption").textContent = `Slice ${slice.number} of ${all.length}${series}`;
    controls.sliceShown.value = `${slice.number} / ${all.length}`;
    Object.assign(controls.slice, { max: all.length, value: (numberOf(wanted) ?? slice).number });
  }
  draw(canvas, phaseShown(), view);
  player.dataset.view = view.mode;
  player.style.setProperty("--wipe", `${view.wipe}%`);
  for (const button of controls.view) button.ariaPressed = button.value === view.mode;
  controls.play.textContent = playing ? "Pause" : "Play";
  controls.wipe.disabled = view.mode !== "wipe";
  controls.frameShown.value = shown ? `${shown.frame + 1} / ${shown.cine.layout.frames}` : "";
  if (!shown) return;
  const { frames, file_window } = shown.cine.layout;
  const rounded = (x) => (view.window < 100 ? Number(x.toPrecision(3)) : Math.round(x));
  setRanges(file_window);
  for (const name of SLIDERS) controls[name].value = view[name];
  Object.assign(controls.frame, { max: frames, value: shown.frame + 1 });
  controls.fileWindow.disabled = !file_window;
  controls.zoomShown.value = `${view.zoom.toFixed(1)}×`;
  controls.windowShown.value = rounded(view.window);
  controls.levelShown.value = rounded(view.level);
  controls.wipeShown.value = view.mode === "wipe" ? `${Math.round(view.wipe)}%` : "";
}

function choose(slice) {
  if (!slice) return;
  wanted = slice.key;
  follow();
}

function goToFrame(frame) {
  const { frames } = shown.cine.layout;
  beat = ((frame + frames) % frames) / frames;
  // The picture on show goes on, also while the next slice or the node is awaited.
  if (shown.cine.phases[frameAt(frames)]) shown.frame = frameAt(frames);
  render();
  if (loading && !loading.error && loading !== shown.cine) arrived();
}

function change(values) {
  if (!shown) return;
  for (const [name, value] of Object.entries(values)) {
    view[name] = clamp(value, Number(controls[name].min), Number(controls[name].max));
  }
  render();
}

const commands = {
  togglePlay: () => ((playing = !playing), render()),
  stepFrame(frames) {
    playing = false;
    if (shown) goToFrame(frameAt(shown.cine.layout.frames) + frames);
  },
  stepSlice: (count) => choose(slices()[find(wanted)?.number - 1 + count]),
  zoom: (factor) => change({ zoom: view.zoom * factor }),
  pan(...pixels) {
    if (!shown) return;
    const { image } = measure(canvas, phaseShown(), view);
    view.centre = view.centre.map((share, axis) => share - pixels[axis] / image[axis]);
    render();
  },
  adjustWindow(across, down) {
    const perPixel = framing ? framing.heart_window[1] / 300 : 0;
    change({ window: view.window + across * perPixel, level: view.level + down * perPixel });
  },
  wipeLine: () => (view.mode === "wipe" ? view.wipe / 100 : null),
  wipeTo: (share) => change({ wipe: 100 * share }),
  stepWipe(share) {
    view.mode = "wipe";
    commands.wipeTo(view.wipe / 100 + share);
  },
};

let lastStep = 0;
function tick(now) {
  requestAnimationFrame(tick);
  if (!shown || !playing) return;
  const { phases, layout } = shown.cine;
  const step = Math.floor((now * layout.frames) / BEAT_MS);
  // While another slice is on its way the beat waits, as that starts with the frame on show.
  const awaited = loading && !loading.error && loading !== shown.cine;
  if (step !== lastStep && !awaited && phases[(shown.frame + 1) % layout.frames]) {
    goToFrame(shown.frame + 1);
  }
  lastStep = step;
}

player.addEventListener("input", ({ target: { name, valueAsNumber: value } }) => {
  if (name === "slice") choose(slices()[value - 1]);
  else if (name !== "frame") change({ [name]: value });
  else if (shown) (playing = false), goToFrame(value - 1);
});
controls.play.onclick = commands.togglePlay;
controls.previous.onclick = () => commands.stepFrame(-1);
controls.next.onclick = () => commands.stepFrame(1);
controls.restore.onclick = () => framing && (resetView(), render());
controls.fileWindow.onclick = () => {
  const [level, window] = shown?.cine.layout.file_window ?? [view.level, view.window];
  change({ level, window });
};
for (const button of controls.view) button.onclick = () => ((view.mode = button.value), render());
document.getElementById("slices").addEventListener("click", ({ target }) => {
  const slice = slices().find(({ row }) => row.contains(target));
  if (!slice || player.hidden) return;
  choose(slice);
  canvas.scrollIntoView({ behavior: "smooth", block: "nearest" });
});
document.addEventListener("refreshed", follow);
listenToPointers(canvas, commands);
listenToKeys(canvas, commands);
new ResizeObserver(render).observe(canvas);
follow();
requestAnimationFrame(tick);
