// The sections on cross-validation, and on what was learned.

const COLOURS = ["#2f7ed8", "#e8710a", "#1e9e63", "#d6409f", "#8e6bd8", "#12a5b8", "#b8960c", "#d94343", "#7a8794"];
const MAX_CURVES = 60;
const MAX_CONFUSIONS = 12;
const { calibration } = facts;
const categories = [...new Set(objects.map((object) => object.category).filter(Boolean))];

function getObjectColour({ category, index }) {
  if (category) return COLOURS[categories.indexOf(category) % COLOURS.length];
  return categories.length ? "#888" : COLOURS[index % COLOURS.length];
}

function showSection(id, title, ...children) {
  setChildren(getElement(id), html("h2", {}, title), ...children);
}

function showAccuracy() {
  const { compared, nearest } = heldOut;
  const metrics = [["Correct instance", "named", formatPercent]];
  if (hasPose) {
    metrics.push(
      ["Median error", "median_deg", formatDegrees],
      ["Mean error", "mean_deg", formatDegrees],
      ["Error over 20°", "over_20deg", formatPercent],
    );
  }
  showSection(
    "accuracy",
    "Held-out views",
    createGrid(
      nearest &&
        createCard(
          "Against the nearest view",
          createTable(
            ["", "This model", "Nearest view"],
            metrics.map(([label, key, format]) => [label, format(compared[key]), format(nearest[key])]),
          ),
          createNote(`The same ${formatCount(nearest.n_views, "view")} and descriptors for both.`),
        ),
      createCard("Confusions", html("div", { id: "confusions" })),
    ),
  );
  showConfusions();
}

// The pairs in which either object matches the search box.
function showConfusions(maxCount = MAX_CONFUSIONS) {
  const matches = new Set(findMatches().map((object) => object.index));
  const pairs = heldOut.confusions.filter(([actual, predicted]) => matches.has(actual) || matches.has(predicted));
  const rows = pairs.slice(0, maxCount).map(([actual, predicted, viewCount]) => [
    createObjectLink(actual),
    createObjectLink(predicted),
    `${viewCount} of ${objects[actual].heldOutViews.length}`,
  ]);
  setChildren(
    getElement("confusions"),
    matches.size < objects.length && createNote("Of the objects that match the search."),
    rows.length ? createTable(["Object", "Named as", "Views"], rows) : createNote("No held-out view was misnamed."),
    rows.length < pairs.length &&
      html("p", {}, html("button", { click: () => showConfusions(Infinity) }, `Show all ${pairs.length} pairs`)),
  );
}

function createReliabilityChart() {
  const createPercentAxis = (label) => ({ min: 0, max: 100, ticks: [0, 25, 50, 75, 100], label, unit: "%" });
  const createMarks = (x, y) => [
    svg("line", { x1: x(0), y1: y(0), x2: x(100), y2: y(100), stroke: "var(--muted)", "stroke-dasharray": 4 }),
    calibration.reliability.map(([confidence, accuracy, count]) =>
      createDot(x(100 * confidence), y(100 * accuracy), "var(--accent)", 2 + Math.log(count), formatCount(count, "image")),
    ),
  ];
  return createChart(createPercentAxis("confidence"), createPercentAxis("accuracy"), createMarks, 230);
}

function showCalibration() {
  const positives = calibration.sorts.filter((group) => group.is_trained);
  const negatives = calibration.sorts.filter((group) => !group.is_trained);
  const metrics = [
    ["Images", "n", String],
    ["Accepted as known", "known", formatPercent],
    ["Best guess correct", "named", formatPercent],
  ];
  if (hasPose) metrics.push(["Within uncertainty", "covered", formatPercent]);
  showSection(
    "calibration",
    "Calibration",
    createNote(
      "From the fit's cross-validation. Each half of its queries is answered by a score fitted to the other half. ",
      hasPose && facts.features && "Where views are sparse, a held-out one is first blended with its nearest neighbour. ",
      "The negatives include augmented copies. ",
      calibration.is_recalibrated && "These figures do not reflect the model's later recalibration.",
    ),
    createGrid(
      createCard(
        "Open-set recognition",
        createTable(
          ["Trained objects", ...positives.map((group) => group.label)],
          metrics.map(([label, key, format]) => [label, ...positives.map((group) => format(group[key]))]),
        ),
        createTable(
          ["Negatives", "Images", "Accepted as known"],
          negatives.map((group) => [group.label, String(group.n), formatPercent(group.known)]),
        ),
      ),
      createCard(
        "Confidence",
        createReliabilityChart(),
        createNote("For trained objects. Dots below the line are overconfident, and larger dots stand for more images."),
      ),
    ),
  );
}

function createStyleChart(selected) {
  const [xAxis, yAxis] = [0, 1].map((axis) => {
    const values = objects.map((object) => object.style[axis]);
    return { min: Math.min(...values) - 120, max: Math.max(...values) + 120, ticks: [], label: `style ${axis + 1}`, unit: "" };
  });
  const isCrowded = objects.length > MAX_CURVES;
  function getMarkRadius(isSelected, hasThumbnail) {
    if (hasThumbnail) return 15;
    if (isSelected) return 7;
    return isCrowded ? 2.5 : 5;
  }
  function createMark(x, y, object) {
    const { turning, style } = object;
    const isSelected = object === selected;
    const hasThumbnail = turning && (isSelected || !isCrowded);
    const colour = getObjectColour(object);
    const radius = getMarkRadius(isSelected, hasThumbnail);
    const box = { x: x(style[0]) - radius, y: y(style[1]) - radius, width: 2 * radius, height: 2 * radius };
    const outline = { stroke: colour, "stroke-width": isSelected ? 3.5 : 1.5, rx: hasThumbnail ? 2 : radius };
    const strip = hasThumbnail && { href: turning.strip, width: turning.n_frames, height: 1, preserveAspectRatio: "none" };
    return svg(
      "g",
      { cursor: "pointer", click: () => scrollToObject(object.index) },
      svg("title", {}, object.name),
      hasThumbnail && svg("svg", { ...box, viewBox: "0 0 1 1" }, svg("image", strip)),
      svg("rect", { ...box, ...outline, fill: hasThumbnail ? "transparent" : colour }),
    );
  }
  const drawingOrder = [...objects.filter((object) => object !== selected), selected];
  return createChart(xAxis, yAxis, (x, y) => drawingOrder.map((object) => createMark(x, y, object)), 280);
}

function showGeometry(selected) {
  if (!selected.style) return;
  const stride = Math.ceil(objects.length / MAX_CURVES);
  const drawingOrder = [...objects.filter((object) => object !== selected && object.index % stride === 0), selected];
  const curves = drawingOrder.map((object) => ({
    points: object.curve,
    getColour: () => getObjectColour(object),
    width: object === selected ? 7 : 1.5,
  }));
  const createLegendItem = (category) => html("span", { style: `color: ${getObjectColour({ category })}` }, `■\u00a0${category} `);
  const subset = stride > 1 ? `one object in ${stride}` : "each object";
  showSection(
    "geometry",
    "What was learned",
    categories.length > 0 && categories.length <= COLOURS.length && html("p", {}, categories.map(createLegendItem)),
    createGrid(
      createCard(
        "Style space",
        createStyleChart(selected),
        createNote("Objects that lie close together look alike over all their poses."),
      ),
      selected.curve &&
        createCard(
          "Manifolds",
          createCurveCanvas(curves, "The manifolds"),
          createNote(`One revolution of ${subset}; ${selected.name} is bold. Drag to rotate.`),
        ),
    ),
  );
}
