// Loads slices phase by phase, and keeps them in memory: a browser's cache would be on disk.
import { address } from "../live.js";

const BUDGET_BYTES = 400 << 20;
const SCALING_BYTES = 16;
const kept = new Map(); // by address, the least recently used first

// One slice, as cine.py streams it. `phases` fills from `first`, round the loop.
class Cine {
  phases = [];
  layout = null;
  bytes = 0;
  complete = false;
  error = null;
  #request = new AbortController();

  constructor(source, query, onChange) {
    this.source = source;
    this.#load(address(`${source}?${new URLSearchParams(query)}`), onChange).catch((error) => {
      if (this.#request.signal.aborted) return;
      this.error = error instanceof TypeError ? "The node does not answer." : error.message;
      kept.delete(source);
      onChange();
    });
  }

  abort() {
    this.#request.abort();
    kept.delete(this.source);
  }

  async #load(url, onChange) {
    const response = await fetch(url, { signal: this.#request.signal });
    if (!response.ok) {
      const answer = await response.json().catch(() => ({}));
      throw new Error(answer.detail ?? "The node does not answer.");
    }
    const layout = (this.layout = JSON.parse(response.headers.get("X-Cine")));
    const [originalSize, srSize] = [layout.original, layout.sr].map(([rows, columns]) => rows * columns);
    const length = SCALING_BYTES + 2 * (originalSize + srSize);
    const reader = response.body.getReader();
    let chunk = new Uint8Array();
    this.bytes = length * layout.frames;
    for (let count = 0; count < layout.frames; count++) {
      const bytes = new Uint8Array(length);
      for (let filled = 0; filled < length; ) {
        if (!chunk.length) chunk = (await reader.read()).value;
        if (!chunk) throw new Error("The slice came only in part.");
        const part = chunk.subarray(0, length - filled);
        bytes.set(part, filled);
        [filled, chunk] = [filled + part.length, chunk.subarray(part.length)];
      }
      const [low, step] = new Float64Array(bytes.buffer, 0, 2);
      const pixels = new Uint16Array(bytes.buffer, SCALING_BYTES);
      const [original, sr] = [pixels.subarray(0, originalSize), pixels.subarray(originalSize)];
      this.phases[(layout.first + count) % layout.frames] = { low, step, original, sr, layout };
      this.complete = count + 1 === layout.frames;
      onChange();
    }
    await reader.read(); // its end, which frees the connection
  }
}

export const isKept = (source) => kept.has(source);

// The slice at `source`, from memory if it is there. Any other that is on its way gives way to it.
export function open(source, query, onChange) {
  const cine = kept.get(source) ?? new Cine(source, query, onChange);
  kept.delete(source);
  let bytes = [...kept.values()].reduce((sum, other) => sum + other.bytes, 0);
  for (const other of kept.values()) {
    if (!other.complete || bytes > BUDGET_BYTES) {
      bytes -= other.bytes;
      other.abort();
    }
  }
  kept.set(source, cine);
  return cine;
}
