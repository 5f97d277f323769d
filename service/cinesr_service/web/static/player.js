// Plays a slice and its SR counterpart from one clock, on one canvas, with one window.
const BEAT_MS = 1000;
const DIFFERENCE_GAIN = 4;

const player = document.getElementById("player");
const canvas = player.querySelector("canvas");
const message = player.querySelector(".message");
const controls = player.querySelector("form").elements;
const scratch = document.createElement("canvas");

let cine = null; // the loaded slice; see cine.py for its layout
let source = null; // the address of the slice last asked for
let request = null;
let playing = !matchMedia("(prefers-reduced-motion: reduce)").matches;
let centre = [0.5, 0.5]; // of the view, in shares of the image
let wipe = 0.5;

const value = (name) => controls[name].valueAsNumber;
const clamp = (x, low, high) => Math.min(high, Math.max(low, x));
const finishedSlices = () => [...document.querySelectorAll("[data-cine]")];

async function load() {
  const slice = finishedSlices()[value("slice")];
  source = slice.dataset.cine;
  request?.abort();
  const { signal } = (request = new AbortController());
  say("Loading…");
  try {
    const response = await fetch(source, { signal });
    if (!response.ok) throw new Error((await response.json()).detail);
    const pixels = new Uint16Array(await response.arrayBuffer());
    const first = !cine;
    cine = { ...JSON.parse(response.headers.get("X-Cine")), pixels, number: slice.dataset.number };
    controls.frame.max = cine.frames - 1;
    if (first) resetView();
    say("");
    draw();
  } catch (error) {
    if (signal.aborted) return;
    cine = null;
    canvas.width = 0;
    say(error.message);
  }
}

function say(text) {
  message.textContent = text;
  message.hidden = !text;
}

function resetView() {
  const [left, top, right, bottom] = cine.heart;
  const width = cine.white - cine.black;
  centre = [(left + right) / 2, (top + bottom) / 2];
  controls.zoom.value = 1 / Math.min(right - left, bottom - top);
  Object.assign(controls.window, { min: width / 50, max: 2.5 * width, value: width });
  Object.assign(controls.level, { min: cine.black, max: cine.white + width / 2 });
  controls.level.value = cine.black + width / 2;
}

// Returns one frame of "original", "sr" or "difference", windowed, on the scratch canvas.
function windowed(kind) {
  const size = cine.rows * cine.columns;
  const original = cine.pixels.subarray(2 * value("frame") * size);
  const sr = original.subarray(size);
  const image = new ImageData(cine.columns, cine.rows);
  const rgba = image.data.fill(255);
  const slope = (255 * cine.step) / value("window");
  const offset = 255 * ((cine.low - value("level")) / value("window") + 0.5);
  const source = kind === "sr" ? sr : original;
  for (let i = 0; i < size; i++) {
    rgba[4 * i] = rgba[4 * i + 1] = rgba[4 * i + 2] =
      kind === "difference"
        ? 127.5 + (sr[i] - original[i]) * slope * DIFFERENCE_GAIN
        : source[i] * slope + offset;
  }
  Object.assign(scratch, { width: cine.columns, height: cine.rows });
  scratch.getContext("2d").putImageData(image, 0, 0);
  return scratch;
}

// The size, in canvas pixels, of one panel and of the zoomed image inside it.
function layout() {
  const paired = controls.view.value === "side";
  const stacked = paired && canvas.height > canvas.width;
  const panel = [canvas.width / (paired && !stacked ? 2 : 1), canvas.height / (stacked ? 2 : 1)];
  const scale = (value("zoom") * Math.min(...panel)) / Math.max(cine.columns, cine.rows);
  const second = stacked ? [0, panel[1]] : [panel[0], 0];
  return { panel, second, image: [cine.columns * scale, cine.rows * scale] };
}

function draw() {
  if (!cine) return;
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  const context = canvas.getContext("2d");
  context.imageSmoothingQuality = "high";
  const { panel, second, image } = layout();
  centre = centre.map((share, axis) => {
    const margin = Math.min(0.5, panel[axis] / image[axis] / 2);
    return clamp(share, margin, 1 - margin);
  });
  const paint = (kind, [x, y], from = 0) => {
    context.save();
    context.beginPath();
    context.rect(x + from, y, panel[0] - from, panel[1]);
    context.clip();
    const [left, top] = centre.map((share, axis) => panel[axis] / 2 - share * image[axis]);
    context.drawImage(windowed(kind), x + left, y + top, ...image);
    context.restore();
  };
  const view = controls.view.value;
  paint(view === "difference" ? view : "original", [0, 0]);
  if (view === "side") paint("sr", second);
  if (view === "wipe") paint("sr", [0, 0], wipe * canvas.width);

  player.dataset.view = view;
  player.style.setProperty("--wipe", `${100 * wipe}%`);
  controls.sliceShown.value = cine.number;
  controls.frameShown.value = `${value("frame") + 1} / ${cine.frames}`;
  controls.zoomShown.value = `${value("zoom").toFixed(1)}×`;
  controls.windowShown.value = Number(value("window").toPrecision(3));
  controls.levelShown.value = Number(value("level").toPrecision(3));
}

function play(on) {
  playing = on;
  controls.play.textContent = on ? "Pause" : "Play";
}

function advance(frames) {
  if (!cine) return;
  controls.frame.value = (value("frame") + frames + cine.frames) % cine.frames;
  draw();
}

function step(frames) {
  play(false);
  advance(frames);
}

function stepSlice(slices) {
  const before = value("slice");
  controls.slice.value = before + slices;
  if (value("slice") !== before) load();
}

let lastBeatStep = 0;
function tick(now) {
  const beatStep = cine ? Math.floor((now * cine.frames) / BEAT_MS) : 0;
  if (playing && beatStep !== lastBeatStep) advance(1);
  lastBeatStep = beatStep;
  requestAnimationFrame(tick);
}

// Slices finish, or are made anew, while the page is open, so the choice follows the live grid.
function offerSlices() {
  const slices = finishedSlices();
  const shown = slices.findIndex((slice) => slice.dataset.cine === source);
  player.hidden = !slices.length;
  controls.slice.max = Math.max(0, slices.length - 1);
  controls.slice.value = shown < 0 ? Math.floor((slices.length - 1) / 2) : shown;
  if (shown < 0 && slices.length) load();
}

player.addEventListener("input", ({ target }) => {
  if (target === controls.frame) play(false);
  target === controls.slice ? load() : draw();
});
controls.play.onclick = () => play(!playing);
controls.previous.onclick = () => step(-1);
controls.next.onclick = () => step(1);
controls.restore.onclick = () => cine && (resetView(), draw());

canvas.onkeydown = (event) => {
  const action = {
    " ": () => play(!playing),
    ArrowLeft: () => step(-1),
    ArrowRight: () => step(1),
    ArrowUp: () => stepSlice(-1),
    ArrowDown: () => stepSlice(1),
  }[event.key];
  if (action) event.preventDefault(), action();
};

canvas.oncontextmenu = (event) => event.preventDefault();
canvas.onpointerdown = (down) => {
  if (!cine) return;
  const onWipe = Math.abs(down.offsetX - wipe * canvas.clientWidth) < 28;
  let last = down;
  canvas.setPointerCapture(down.pointerId);
  canvas.onpointermove = (move) => {
    const moved = [move.clientX - last.clientX, move.clientY - last.clientY];
    last = move;
    if (down.shiftKey || down.button === 2) {
      const perPixel = (cine.white - cine.black) / 300;
      controls.window.value = value("window") + moved[0] * perPixel;
      controls.level.value = value("level") + moved[1] * perPixel;
    } else if (onWipe && controls.view.value === "wipe") {
      wipe = clamp(move.offsetX / canvas.clientWidth, 0, 1);
    } else {
      const { image } = layout();
      centre = centre.map((share, axis) => share - (moved[axis] * devicePixelRatio) / image[axis]);
    }
    draw();
  };
};
canvas.onlostpointercapture = () => (canvas.onpointermove = null);
canvas.onwheel = (event) => {
  if (document.activeElement !== canvas && !event.ctrlKey) return; // let the page scroll
  event.preventDefault();
  controls.zoom.value = value("zoom") * Math.exp(-event.deltaY / 500);
  draw();
};

document.addEventListener("click", ({ target }) => {
  const slice = target.closest("[data-cine]");
  if (!slice) return;
  controls.slice.value = finishedSlices().indexOf(slice);
  player.scrollIntoView({ behavior: "smooth", block: "nearest" });
  load();
});
document.addEventListener("refreshed", offerSlices);
new ResizeObserver(draw).observe(canvas);
play(playing);
offerSlices();
requestAnimationFrame(tick);
