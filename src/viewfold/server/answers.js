// The text of an answer, and of a scene's answers.

const formatVector = (values, digits, unit) => `${values.map((value) => value.toFixed(digits)).join(", ")} ${unit}`;
const formatMillimetres = (metres) => `${(1000 * metres).toFixed(metres > 0 && metres < 1e-4 ? 3 : 2)} mm`;

function formatAnswerTitle({ status, instance, category }) {
  return { known: instance, similar: `A new ${category}`, unknown: "Unknown" }[status];
}

function formatPosition(answer) {
  const { position_m: metres, position_px: pixels } = answer;
  if (pixels) return metres ? formatVector([1000 * metres[0], 1000 * metres[1]], 2, "mm") : formatVector(pixels, 1, "px");
  const matrix = answer.robot_from_object ?? answer.camera_from_object;
  if (matrix) return formatVector(matrix.slice(0, 3).map((row) => row[3]), 4, "m");
  return metres && formatVector(metres, 3, "m");
}

function formatDeviation({ deviation_m: metres, deviation_px: pixels }) {
  if (pixels == null) return null;
  return metres == null ? `${pixels.toFixed(1)} px` : formatMillimetres(metres);
}

// Return the label and the text of each pose field that the answer has.
function listPoseFields(answer) {
  const format = (value, formatValue) => (value == null ? null : formatValue(value));
  const formatAngle = answer.position_px ? (angle) => `${angle.toFixed(2)}°` : formatDegrees; // A flat part's is precise.
  return [
    ["Azimuth", format(answer.azimuth_deg, answer.symmetry === 0 ? () => "any" : formatAngle)],
    ["Elevation", format(answer.elevation_deg, formatDegrees)],
    ["Roll", format(answer.roll_deg, formatDegrees)],
    ["Uncertainty (90%)", format(answer.uncertainty_deg, formatAngle)],
    ["Symmetry", answer.symmetry === 1 ? null : format(answer.symmetry, formatSymmetry)],
    ["Position", formatPosition(answer)],
    ["Position uncertainty (90%)", format(answer.uncertainty_m, formatMillimetres)],
    ["Deviation", formatDeviation(answer)],
  ].filter(([, text]) => text != null);
}

function createRejectionNotes(answer, advice) {
  if (answer.status !== "unknown") return [];
  return [
    html("p", { class: "reason" }, `Reason: ${answer.reason}.`),
    html("p", { class: "advice" }, advice.split("`").map((text, index) => (index % 2 ? html("code", {}, text) : text))),
  ];
}

function createAlternativeNote({ instance, category, azimuth_deg: azimuth, probability }) {
  const pose = azimuth == null ? "" : ` at ${formatDegrees(azimuth)}`;
  return createNote(`Or ${instance ?? category}${pose}: ${formatPercent(probability)}`);
}

// isForced: whether the model had to name an object, so that the status says nothing.
function createAnswerSummary({ answer, advice }, isForced) {
  const rows = [
    ["Status", isForced ? "best guess, since “unknown” is not possible" : answer.status],
    ["Best guess", answer.status === "similar" ? answer.instance : null],
    ["Category", answer.category],
    ["Capture", answer.capture],
    ["Confidence", answer.confidence == null ? null : formatPercent(answer.confidence)],
    ...listPoseFields(answer),
  ].filter(([, text]) => text != null);
  return [
    html("div", { class: "headline prediction" }, formatAnswerTitle(answer)),
    answer.status === "unknown" ? createRejectionNotes(answer, advice) : createTable([], rows),
    answer.status !== "unknown" && answer.is_cut_off && html("p", { class: "warning" }, "It is cut off by the frame."),
    answer.object_count > 1 && createNote(`The frame shows ${answer.object_count} objects. Drag a box to choose another.`),
    (answer.alternatives ?? []).map(createAlternativeNote),
  ];
}

// As the service numbers the objects in its preview.
const getObjectNumber = (answer, index) => answer.track_id ?? index + 1;

// The service's preview outlines only the objects that it names.
function listSceneMarks(answers) {
  return answers.map((answer, index) => ({
    box: answer.box,
    isOutlined: answer.status === "unknown",
    badge: getObjectNumber(answer, index),
  }));
}

function createSceneRow(answer, advice, index) {
  const confidence = answer.confidence == null ? null : formatPercent(answer.confidence);
  const details = listPoseFields(answer).map(([label, text]) => `${label} ${text}`);
  if (answer.is_cut_off && answer.status !== "unknown") details.push("Cut off by the frame");
  const phrases = details.map((text) => html("span", {}, text));
  const description = html(
    "div",
    {},
    html("strong", { class: "prediction" }, formatAnswerTitle(answer)),
    confidence && ` ${confidence}`,
    html("div", { class: "note phrases" }, phrases),
    html("div", { class: "note" }, createRejectionNotes(answer, advice)),
  );
  return [String(getObjectNumber(answer, index)), description];
}

function createSceneSummary({ answers, advice }) {
  const rows = answers.map((answer, index) => createSceneRow(answer, advice[index], index));
  const emptyAdvice = html("p", { class: "advice" }, "If a trained object is there, drag a box around it.");
  return [
    html("div", { class: "headline" }, answers.length ? formatCount(answers.length, "object") : "No objects"),
    answers.length ? createTable([], rows) : emptyAdvice,
  ];
}
