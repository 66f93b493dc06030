// A frame's preview, on which the user can drag a box. A box is [left, top, width, height] in the frame's pixels.

const MIN_DRAG_PX = 6; // On the screen. A shorter drag is a click.
const MAX_VIEWER_HEIGHT = "min(60vh, 540px)";
const MAX_VIEWER_ZOOM = 3;

class Viewer {
  #image = html("img", { alt: "The frame", draggable: false });
  #boxes = svg("g");
  #badges = html("div");
  #selection = svg("rect", { class: "selection" });
  #overlay = svg("svg", { preserveAspectRatio: "none" }, this.#boxes, this.#selection);
  #frameSize = null;
  #dragStart = null;
  #selectedBox = null;
  #onSelect;

  constructor(onSelect) {
    this.#onSelect = onSelect;
    const listeners = {
      pointerdown: (event) => this.#startDrag(event),
      pointermove: (event) => this.#dragStart && drawBox(this.#selection, this.#computeBox(event)),
      pointerup: (event) => this.#dragStart && this.#finishDrag(event),
      pointercancel: () => this.#cancelDrag(),
    };
    this.element = html("div", { class: "viewer", hidden: "", ...listeners }, this.#image, this.#overlay, this.#badges);
  }

  // marks: each has a `box`, and optionally `isOutlined` and a `badge`, whose text is legible at any zoom.
  showFrame(preview, [width, height], marks) {
    this.#frameSize = [width, height];
    this.#image.src = preview;
    this.#image.style.aspectRatio = `${width} / ${height}`;
    this.#overlay.setAttribute("viewBox", `0 0 ${width} ${height}`);
    this.element.style.maxWidth = `min(${MAX_VIEWER_HEIGHT} * ${width / height}, ${MAX_VIEWER_ZOOM * width}px)`;
    this.element.hidden = false;
    setChildren(this.#boxes, marks.map(({ box, isOutlined }) => isOutlined && drawBox(svg("rect"), box)));
    setChildren(this.#badges, marks.map(({ box, badge }) => badge && box && this.#createBadge(box, badge)));
  }

  showSelection(box) {
    this.#selectedBox = box;
    drawBox(this.#selection, box);
  }

  #createBadge([left, top, , height], text) {
    const [x, y] = [left, top + height].map((pixels, axis) => (100 * pixels) / this.#frameSize[axis]);
    return html("span", { class: "badge", style: `left: max(${x}%, 12px); top: min(${y}%, 100% - 12px)` }, String(text));
  }

  #startDrag(event) {
    if (event.button !== 0 || !event.isPrimary) return;
    this.#dragStart = { point: this.#convertToFrame(event), x: event.clientX, y: event.clientY };
    this.element.setPointerCapture(event.pointerId);
  }

  #finishDrag(event) {
    const box = this.#computeBox(event);
    const shorterSidePx = Math.min(Math.abs(event.clientX - this.#dragStart.x), Math.abs(event.clientY - this.#dragStart.y));
    this.#cancelDrag();
    if (shorterSidePx >= MIN_DRAG_PX) this.#onSelect(box);
  }

  #cancelDrag() {
    this.#dragStart = null;
    drawBox(this.#selection, this.#selectedBox);
  }

  #convertToFrame({ clientX, clientY }) {
    const { left, top, width, height } = this.element.getBoundingClientRect();
    const fractions = [(clientX - left) / width, (clientY - top) / height];
    return fractions.map((fraction, axis) => Math.round(Math.min(Math.max(fraction, 0), 1) * this.#frameSize[axis]));
  }

  #computeBox(event) {
    const [startX, startY] = this.#dragStart.point;
    const [endX, endY] = this.#convertToFrame(event);
    return [Math.min(startX, endX), Math.min(startY, endY), Math.abs(endX - startX), Math.abs(endY - startY)];
  }
}

// Anything but four numbers with a positive size hides the rectangle.
function drawBox(rectangle, box) {
  const isValid = box?.length === 4 && box.every(Number.isFinite) && box[2] > 0 && box[3] > 0;
  ["x", "y", "width", "height"].forEach((name, index) => rectangle.setAttribute(name, isValid ? box[index] : 0));
  return rectangle;
}
