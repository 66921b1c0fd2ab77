// Drawing an edit, and saving it. NiiVue follows the pen; the brush and the undo are ours.
import { nv } from "./canvas.js";
import { setColours } from "./overlays.js";

const COLOURS = { 1: "#46dc5a", 2: "#ff4646" };
const UNDO_STEPS = 12;
const STATES = { saved: "saved, and waits for a run", applied: "applied" };
const [kindMenu, size] = [$("edit-kind"), $("edit-size")];
let scan = null;
let open = null; // { kind, version, saved, undos, changed, saving }
let pen = null; // The value that is drawn. With null, the mouse moves the crosshair.

const say = (text = "") => ($("edit-message").textContent = text);
const address = (kind) => `scan/edits/${kind}?${scan.query}`;
export const isUnsaved = () => Boolean(open?.changed);

/** A disc in the plane that is drawn on, or a ball. It is round in millimetres, and ends at the volume's edge. */
nv.drawPt = (x, y, z, value) => {
  const [dims, spacing] = [nv.back.dims.slice(1, 4), nv.back.pixDims.slice(1, 4)];
  const radius = size.value / 2;
  const reach = spacing.map((mm, axis) => (axis === 2 - nv.drawPenAxCorSag && !$("edit-ball").checked ? 0 : Math.floor(radius / mm)));
  const [low, high] = [[x, y, z].map((at, axis) => Math.max(at - reach[axis], 0)), [x, y, z].map((at, axis) => Math.min(at + reach[axis], dims[axis] - 1))];
  for (let k = low[2]; k <= high[2]; k++) {
    for (let j = low[1]; j <= high[1]; j++) {
      for (let i = low[0]; i <= high[0]; i++) {
        const distance = Math.hypot((i - x) * spacing[0], (j - y) * spacing[1], (k - z) * spacing[2]);
        if (distance <= radius) nv.drawBitmap[i + dims[0] * (j + dims[1] * k)] = value;
      }
    }
  }
};
nv.drawAddUndoBitmap = () => {};

function differsFromSaved() {
  const [now, { saved }] = [nv.drawBitmap, open];
  for (let voxel = 0; voxel < now.length; voxel++) if (now[voxel] !== saved[voxel]) return true;
  return false;
}

function drawControls() {
  const edits = Object.entries(scan?.about.edits ?? {});
  const option = ([kind, { title }]) => new Option(`Draw: ${title}`, kind);
  kindMenu.replaceChildren(new Option("Not drawing", ""), ...edits.map(option));
  kindMenu.value = open?.kind ?? "";
  kindMenu.disabled = $("volume-background").disabled = isUnsaved();
  $("edit").hidden = !edits.length;
  $("edit-tools").hidden = !open;
  if (!open) return say(edits.filter(([, { state }]) => state).map(([, { title, state }]) => `Its ${title} is ${STATES[state]}.`).join(" "));
  const values = Object.entries(scan.about.edits[open.kind].values).map(([value, name]) => [Number(value), name, value === "1" ? "A" : "X"]);
  const button = ([value, name, key]) =>
    element("button", { ariaPressed: value === pen, onclick: () => usePen(value) }, value ? legendKey(name, COLOURS[value]) : `${name} `, element("kbd", {}, key));
  $("edit-pens").replaceChildren(...[...values, [0, "Erase", "E"], [null, "Move", "M"]].map(button));
  $("edit-size-text").textContent = `Brush, ${size.value} mm`;
  $("edit-undo").disabled = !open.undos.length;
  $("edit-discard").disabled = $("edit-save").disabled = !open.changed || open.saving;
}

function usePen(value) {
  if (value && !(value in scan.about.edits[open.kind].values)) return;
  pen = value;
  Object.assign(nv.opts, { drawingEnabled: pen !== null, penValue: pen ?? 0, isFilledPen: $("edit-fill").checked });
  drawControls();
  $("volume-canvas").focus();
}

function showBitmap(bitmap) {
  nv.drawBitmap = bitmap;
  nv.refreshDrawing(true);
  open.changed = differsFromSaved();
  drawControls();
}

/** End any drawing, and offer the edits of this scan. */
export function useScan(next) {
  if (open) nv.closeDrawing();
  [scan, open, nv.opts.drawingEnabled] = [next, null, false];
  drawControls();
}

async function begin(kind) {
  const wanted = scan;
  useScan(scan);
  if (!kind) return;
  say("Loading…");
  try {
    const response = await server.request(address(kind));
    const saved = new Uint8Array(await response.arrayBuffer());
    if (scan !== wanted) return;
    open = { kind, version: response.headers.get("Edit-Version"), saved, undos: [] };
    nv.createEmptyDrawing();
    showBitmap(saved.slice());
    usePen(1);
    say();
  } catch (error) {
    say(error.message);
  }
}

async function save() {
  if (!open.changed || open.saving) return;
  const [drawing, bitmap] = [Object.assign(open, { saving: true }), nv.drawBitmap.slice()];
  drawControls();
  say("Saving…");
  try {
    const body = await new Response(new Blob([bitmap]).stream().pipeThrough(new CompressionStream("deflate"))).blob();
    const response = await server.request(address(drawing.kind), { method: "PUT", body, headers: { "Edit-Version": drawing.version } });
    const { version, edits } = await response.json();
    Object.assign(drawing, { version, saved: bitmap });
    if (open === drawing) scan.about.edits = edits;
    say("Saved in edits/. The next run redoes this scan.");
  } catch (error) {
    drawing.version = error.details?.version ?? drawing.version; // The user has been told, and may now replace it.
    say(`Not saved. ${error.message}`);
  }
  drawing.saving = false;
  if (open) showBitmap(nv.drawBitmap);
}

function remember() {
  open.undos = [...open.undos.slice(1 - UNDO_STEPS), nv.drawBitmap.slice()];
}

function resize(step) {
  size.value = Number(size.value) + step;
  drawControls();
}

/** A ring of the brush's size follows the mouse. */
function showBrush({ type, offsetX, offsetY }) {
  const { dpr } = nv.uiData;
  const tile = nv.opts.drawingEnabled && type === "mousemove" && nv.screenSlices[nv.tileIndex(offsetX * dpr, offsetY * dpr)];
  $("edit-brush").hidden = !tile;
  if (tile) $("edit-brush").style.cssText = `left: ${offsetX}px; top: ${offsetY}px; width: ${(size.value * tile.leftTopWidthHeight[2]) / tile.fovMM[0] / dpr}px`;
}

setColours("drawing", COLOURS);
for (const type of ["mousemove", "mouseleave"]) $("volume-canvas").addEventListener(type, showBrush);
let isInStroke = false;
$("volume-frame").addEventListener("mousedown", (event) => {
  isInStroke = Boolean(open) && pen !== null && event.button === 0 && !event.shiftKey;
  if (isInStroke) remember();
}, { capture: true });
addEventListener("mouseup", () => {
  if (!isInStroke) return;
  isInStroke = false;
  open.changed = differsFromSaved();
  drawControls();
  say();
});
addEventListener("beforeunload", (event) => isUnsaved() && event.preventDefault());
kindMenu.onchange = () => begin(kindMenu.value);
size.oninput = drawControls;
$("edit-fill").onchange = () => usePen(pen);
$("edit-discard").onclick = () => {
  remember();
  showBitmap(open.saved.slice());
  say();
};

const actions = {
  a: () => usePen(1),
  x: () => usePen(2),
  e: () => usePen(0),
  m: () => usePen(null),
  z: () => open.undos.length && showBitmap(open.undos.pop()),
  w: save,
  "[": () => resize(-1),
  "]": () => resize(1),
};
keys.bind($("review"), actions, { when: () => review.showsVolumes() && open, buttonsIn: $("edit") });
