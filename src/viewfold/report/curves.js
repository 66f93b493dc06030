// Closed 3-D curves on a canvas. Dragging or the arrow keys rotate them.

const AXIS_ENDS = [[1000, 0, 0], [0, 1000, 0], [0, 0, 1000]];
const KEY_MOVEMENTS = { ArrowLeft: [-15, 0], ArrowRight: [15, 0], ArrowUp: [0, -15], ArrowDown: [0, 15] };

// A curve is {points, getColour(fraction), width}. A point is [x, y, z] within 1000 of the origin, or null for a gap.
function createCurveCanvas(curves, label) {
  const canvas = html("canvas", { width: 720, height: 520, tabindex: 0, role: "img", "aria-label": label });
  const context = canvas.getContext("2d");
  let yaw = 0.5;
  let pitch = -0.6;

  function projectPoint([x, y, z]) {
    const rotatedX = x * Math.cos(yaw) - y * Math.sin(yaw);
    const rotatedY = x * Math.sin(yaw) + y * Math.cos(yaw);
    return [360 + 0.255 * rotatedX, 260 - 0.255 * (rotatedY * Math.cos(pitch) - z * Math.sin(pitch))];
  }
  function drawLine(start, end, colour, width) {
    Object.assign(context, { strokeStyle: colour, lineWidth: width, lineCap: "round" });
    context.beginPath();
    context.moveTo(...projectPoint(start));
    context.lineTo(...projectPoint(end));
    context.stroke();
  }
  function drawCurves() {
    context.clearRect(0, 0, canvas.width, canvas.height);
    for (const end of AXIS_ENDS) drawLine(end.map((coordinate) => -coordinate), end, "#8884", 1.5);
    for (const { points, getColour, width } of curves) {
      points.forEach((point, index) => {
        const next = points[(index + 1) % points.length];
        if (point) drawLine(point, next ?? point, getColour(index / points.length), width);
      });
    }
  }
  function rotateView(movementX, movementY) {
    yaw += movementX / 100;
    pitch += movementY / 100;
    drawCurves();
  }
  canvas.addEventListener("pointermove", (event) => event.buttons && rotateView(event.movementX, event.movementY));
  canvas.addEventListener("keydown", (event) => {
    const movement = KEY_MOVEMENTS[event.key];
    if (!movement) return;
    event.preventDefault();
    rotateView(...movement);
  });
  drawCurves();
  return canvas;
}
