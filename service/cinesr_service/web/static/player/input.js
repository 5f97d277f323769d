// Turns the mouse, fingers and keys into the player's commands.
const WIPE_REACH = 28; // in CSS pixels, as are the two below
const PAN_STEP = 24;
const WHEEL_NOTCH = 500;

export function listenToPointers(canvas, commands) {
  const pointers = new Map();
  const spread = ([a, b]) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY) || 1;
  let drags = null;

  canvas.oncontextmenu = (event) => event.preventDefault();
  canvas.onpointerdown = (down) => {
    pointers.set(down.pointerId, down);
    canvas.setPointerCapture(down.pointerId);
    const line = commands.wipeLine();
    const onWipe = line !== null && Math.abs(down.offsetX - line * canvas.clientWidth) < WIPE_REACH;
    drags = down.shiftKey || down.button === 2 ? "window" : onWipe ? "wipe" : "image";
  };
  canvas.onlostpointercapture = ({ pointerId }) => pointers.delete(pointerId);
  canvas.onpointermove = (move) => {
    const last = pointers.get(move.pointerId);
    if (!last) return;
    const before = [...pointers.values()];
    const moved = [move.clientX - last.clientX, move.clientY - last.clientY];
    pointers.set(move.pointerId, move);
    if (pointers.size > 1) {
      drags = "image";
      commands.zoom(spread([...pointers.values()]) / spread(before));
      commands.pan(...moved.map((length) => length / pointers.size));
    } else if (drags === "window") commands.adjustWindow(...moved);
    else if (drags === "wipe") commands.wipeTo(move.offsetX / canvas.clientWidth);
    else commands.pan(...moved);
  };
  canvas.onwheel = (event) => {
    event.preventDefault();
    commands.zoom(Math.exp(-event.deltaY / WHEEL_NOTCH));
  };
}

export function listenToKeys(canvas, commands) {
  const anywhere = {
    ArrowLeft: () => commands.stepFrame(-1),
    ArrowRight: () => commands.stepFrame(1),
  };
  const onImage = {
    ArrowUp: () => commands.stepSlice(-1),
    ArrowDown: () => commands.stepSlice(1),
    " ": commands.togglePlay,
    "+": () => commands.zoom(1.2),
    "=": () => commands.zoom(1.2),
    "-": () => commands.zoom(1 / 1.2),
    ",": () => commands.stepWipe(-0.05),
    ".": () => commands.stepWipe(0.05),
  };
  const shifted = {
    ArrowLeft: () => commands.pan(-PAN_STEP, 0),
    ArrowRight: () => commands.pan(PAN_STEP, 0),
    ArrowUp: () => commands.pan(0, -PAN_STEP),
    ArrowDown: () => commands.pan(0, PAN_STEP),
  };
  // Left and right step frames even on a slider, which up and down still move.
  document.addEventListener("keydown", (event) => {
    const { key, target } = event;
    const elsewhere = target.closest("select, dialog") || !canvas.checkVisibility();
    if (elsewhere || event.altKey || event.ctrlKey || event.metaKey) return;
    const keys = { ...(target === canvas && onImage), ...(event.shiftKey ? {} : anywhere) };
    const command = (event.shiftKey && target === canvas && shifted[key]) || keys[key];
    if (!command) return;
    event.preventDefault();
    command();
  });
}
