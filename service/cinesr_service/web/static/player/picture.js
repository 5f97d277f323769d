// Draws one phase: the original and its SR counterpart, on one canvas, with one window.
const DIFFERENCE_GAIN = 4;
const scratch = document.createElement("canvas");
let enlarged = { phase: null, pixels: null };

export const clamp = (x, low, high) => Math.min(high, Math.max(low, x));

// For each of `to` pixels, four of `from` and their weights: Keys' cubic, with a = -0.5.
function taps(from, to) {
  const [places, weights] = [new Int32Array(4 * to), new Float32Array(4 * to)];
  for (let i = 0; i < to; i++) {
    const centre = ((i + 0.5) * from) / to - 0.5;
    for (let tap = 0; tap < 4; tap++) {
      const place = Math.floor(centre) - 1 + tap;
      const x = Math.abs(centre - place);
      places[4 * i + tap] = clamp(place, 0, from - 1);
      weights[4 * i + tap] = x < 1 ? (1.5 * x - 2.5) * x * x + 1 : ((-0.5 * x + 2.5) * x - 4) * x + 2;
    }
  }
  return [places, weights];
}

// Enlarges each row, and transposes, so that two passes enlarge an image.
function stretch(pixels, rows, from, to) {
  const [places, weights] = taps(from, to);
  const result = new Float32Array(rows * to);
  for (let i = 0, t = 0; i < to; i++, t += 4) {
    const [p0, p1, p2, p3] = places.subarray(t, t + 4);
    const [w0, w1, w2, w3] = weights.subarray(t, t + 4);
    for (let row = 0, at = 0; row < rows; row++, at += from) {
      result[i * rows + row] =
        w0 * pixels[at + p0] + w1 * pixels[at + p1] + w2 * pixels[at + p2] + w3 * pixels[at + p3];
    }
  }
  return result;
}

// The original on the SR grid, by bicubic interpolation, as a viewer would enlarge it.
export function originalOnSrGrid(phase) {
  if (enlarged.phase !== phase) {
    const { original, sr } = phase.layout;
    const across = stretch(phase.original, original[0], original[1], sr[1]);
    enlarged = { phase, pixels: stretch(across, sr[1], original[0], sr[0]) };
  }
  return enlarged.pixels;
}

// Returns "original", "sr" or "difference", windowed, on the scratch canvas.
function windowed(phase, kind, view) {
  const [rows, columns] = phase.layout.sr;
  const [original, sr] = [originalOnSrGrid(phase), phase.sr];
  const image = new ImageData(columns, rows);
  const rgba = image.data.fill(255);
  const slope = (255 * phase.step) / view.window;
  const offset = 255 * ((phase.low - view.level) / view.window + 0.5);
  const source = kind === "sr" ? sr : original;
  for (let i = 0; i < sr.length; i++) {
    rgba[4 * i] = rgba[4 * i + 1] = rgba[4 * i + 2] =
      kind === "difference"
        ? 127.5 + (sr[i] - original[i]) * slope * DIFFERENCE_GAIN
        : source[i] * slope + offset;
  }
  Object.assign(scratch, { width: columns, height: rows });
  scratch.getContext("2d").putImageData(image, 0, 0);
  return scratch;
}

// The size, in CSS pixels, of one panel and of the zoomed image inside it.
export function measure(canvas, phase, view) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  const paired = view.mode === "side";
  const stacked = paired && height > width;
  const panel = [width / (paired && !stacked ? 2 : 1), height / (stacked ? 2 : 1)];
  const field = phase.layout.field_mm.toReversed();
  const scale = (view.zoom * Math.min(...panel)) / Math.max(...field);
  const second = stacked ? [0, panel[1]] : [panel[0], 0];
  return { panel, second, stacked, image: field.map((mm) => mm * scale) };
}

// Also moves `view.centre` as little as keeps the image in its panel.
export function draw(canvas, phase, view) {
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  if (!phase || !canvas.width) return;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.imageSmoothingQuality = "high";
  const { panel, second, stacked, image } = measure(canvas, phase, view);
  canvas.parentElement.toggleAttribute("data-stacked", stacked);
  view.centre = view.centre.map((share, axis) => {
    const margin = Math.min(0.5, panel[axis] / image[axis] / 2);
    return clamp(share, margin, 1 - margin);
  });
  const paint = (kind, [x, y], from = 0) => {
    context.save();
    context.beginPath();
    context.rect(x + from, y, panel[0] - from, panel[1]);
    context.clip();
    const [left, top] = view.centre.map((share, axis) => panel[axis] / 2 - share * image[axis]);
    context.drawImage(windowed(phase, kind, view), x + left, y + top, ...image);
    context.restore();
  };
  paint(view.mode === "difference" ? "difference" : "original", [0, 0]);
  if (view.mode === "side") paint("sr", second);
  if (view.mode === "wipe") paint("sr", [0, 0], (view.wipe / 100) * panel[0]);
}
