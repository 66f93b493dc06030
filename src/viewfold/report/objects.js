// The list of objects, and the details of the selected one. Only the current page of the list is built.

const ROWS_PER_PAGE = 15;
const { objects, held_out: heldOut } = facts;
const hasPose = facts.pose_space !== "none";
objects.forEach((object, index) => {
  const heldOutViews = heldOut?.by_capture[index] ?? [];
  const gap = object.widest_gap_deg;
  Object.assign(object, {
    index,
    heldOutViews,
    name: object.instance + (object.capture && object.capture !== object.instance ? `@${object.capture}` : ""),
    gapDeg: gap && gap[1] - gap[0],
  });
});

const COLUMNS = [
  ["name", "Object", (_, object) => createObjectLink(object.index)],
  ["category", "Category", createName],
  ["n_views", "Views", String],
  ["misnamed_fraction", "Misnamed", formatPercent],
  ["held_out_deg", "Median error", formatDegrees],
  ["gapDeg", "Widest gap", (gapDeg) => `${Math.round(gapDeg)}°`],
  ["symmetry", "Symmetry", formatSymmetry],
  ["looks_like", "Looks like", createName],
].filter(([key]) => objects.some((object) => object[key] != null));
const TEXT_KEYS = ["name", "category", "looks_like"];
const listState = { sortKey: null, sortDirection: 1, offset: 0, selectedIndex: 0 };

function createName(name) {
  return html("span", { class: "name" }, name ?? "–");
}

// Without case and accents, so that "creme" finds "Crème".
function foldText(text) {
  return text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
}

// Return the objects that match the search box, in the list's order.
function findMatches() {
  const query = foldText(getElement("search").value.trim());
  return objects.filter(({ name, category }) => foldText(`${name} ${category ?? ""}`).includes(query)).sort(compareObjects);
}

function createObjectLink(index) {
  return html("button", { class: "link name", click: () => scrollToObject(index) }, objects[index].name);
}

function scrollToObject(index) {
  selectObject(index);
  const card = getElement("detail").firstChild;
  card.tabIndex = -1;
  card.focus({ preventScroll: true }); // The link that had the focus may have been rebuilt.
  card.scrollIntoView({ block: "nearest" });
}

function selectObject(index) {
  listState.selectedIndex = index;
  showList();
  showDetail(objects[index]);
  showGeometry(objects[index]);
}

function compareObjects(first, second) {
  const { sortKey, sortDirection } = listState;
  const compareNumbers = (key) => (first[key] ?? -1) - (second[key] ?? -1);
  const compareStrings = (key) => (first[key] ?? "").localeCompare(second[key] ?? "", "en", { numeric: true });
  if (!sortKey) return -(compareNumbers("misnamed_fraction") || compareNumbers("held_out_deg"));
  return sortDirection * (TEXT_KEYS.includes(sortKey) ? compareStrings(sortKey) : compareNumbers(sortKey));
}

function sortList(sortKey) {
  const firstDirection = TEXT_KEYS.includes(sortKey) ? 1 : -1;
  const sortDirection = listState.sortKey === sortKey ? -listState.sortDirection : firstDirection;
  Object.assign(listState, { sortKey, sortDirection, offset: 0 });
  showList();
  document.querySelector("#list [aria-sort] button").focus();
}

function showList() {
  const { sortKey, sortDirection, offset, selectedIndex } = listState;
  const matches = findMatches();
  const page = matches.slice(offset, offset + ROWS_PER_PAGE);
  const table = createTable(
    COLUMNS.map(([key, label]) => html("button", { class: "link", click: () => sortList(key) }, label)),
    page.map((object) => COLUMNS.map(([key, , format]) => format(object[key], object))),
  );
  const sortedHeading = table.querySelectorAll("th")[COLUMNS.findIndex(([key]) => key === sortKey)];
  sortedHeading?.setAttribute("aria-sort", sortDirection > 0 ? "ascending" : "descending");
  table.querySelector("tbody").children[page.indexOf(objects[selectedIndex])]?.classList.add("selected");
  setChildren(getElement("list"), table);
  const range = page.length ? `${offset + 1}–${offset + page.length} of ${matches.length}` : "None";
  setChildren(getElement("range"), range, !sortKey && heldOut && ", worst first");
  getElement("previous").disabled = offset === 0;
  getElement("next").disabled = offset + ROWS_PER_PAGE >= matches.length;
  getElement("previous").hidden = getElement("next").hidden = objects.length <= ROWS_PER_PAGE;
}

function createTurntable({ strip, n_frames: frameCount, size: [width, height], is_seen: isSeen }) {
  const image = html("div", { class: "turntable", role: "img", "aria-label": "The object" });
  const caption = createNote();
  Object.assign(image.style, {
    backgroundImage: `url(${strip})`,
    backgroundSize: `${100 * frameCount}% 100%`,
    aspectRatio: width / height,
    maxWidth: `${260 * Math.min(width / height, 1)}px`,
  });
  function showFrame(index) {
    const isUnseen = isSeen?.[index] === false;
    image.style.backgroundPositionX = `${(100 * index) / Math.max(frameCount - 1, 1)}%`;
    image.style.opacity = isUnseen ? 0.3 : 1;
    const label = isSeen ? `Azimuth ${(360 * index) / frameCount}°` : `View ${index + 1} of ${frameCount}`;
    setChildren(caption, label, isUnseen && ": no training view is near.");
  }
  showFrame(0);
  const slider = html("input", { type: "range", max: frameCount - 1, value: 0, "aria-label": "Rotate the object" });
  slider.addEventListener("input", () => showFrame(slider.valueAsNumber));
  return [image, slider, caption];
}

function createCoverageChart({ views, missing_azimuths_deg: gaps }) {
  const hasElevation = views[0].length > 1;
  const yAxis = hasElevation ? ELEVATION_AXIS : { min: -1, max: 1, ticks: [], label: "training views", unit: "" };
  function createMarks(x, y) {
    const band = { y: y(yAxis.max), height: y(yAxis.min) - y(yAxis.max), class: "gap" };
    const createBand = (start, end) => start < end && svg("rect", { ...band, x: x(start), width: x(end) - x(start) });
    return [
      (gaps ?? []).flatMap(([start, end]) => [createBand(start, Math.min(end, 360)), createBand(0, end - 360)]),
      views.map(([azimuth, elevation]) => createDot(x(azimuth), y(elevation ?? 0), "var(--accent)", 2)),
    ];
  }
  return createChart(AZIMUTH_AXIS, yAxis, createMarks, hasElevation ? 160 : 80);
}

function createErrorChart(heldOutViews) {
  const yAxis = createAxis(Math.max(...heldOutViews.map(([, error]) => error)), "held-out error", "°");
  const createMarks = (x, y) =>
    heldOutViews.map(([azimuth, error, isCorrect]) => {
      const tooltip = `${formatDegrees(error)} at ${formatDegrees(azimuth)}`;
      return createDot(x(azimuth), y(error), isCorrect ? "var(--accent)" : "var(--warning)", 3, tooltip);
    });
  return createChart(AZIMUTH_AXIS, yAxis, createMarks, 170);
}

function createConfusionWarning({ index, heldOutViews }) {
  const items = (heldOut?.confusions ?? [])
    .filter(([actual]) => actual === index)
    .map(([, predicted, viewCount]) => html("li", {}, createObjectLink(predicted), ` in ${viewCount} of ${heldOutViews.length}`));
  return items.length > 0 && html("div", { class: "warning" }, "Held-out views were misnamed as:", html("ul", {}, items));
}

function showDetail(object) {
  const { turning, views, shape, heldOutViews, symmetry } = object;
  const hasHeldOutViews = heldOutViews.length > 0;
  const similarObject = objects.find((other) => other.instance === object.looks_like);
  const symmetryText = symmetry === 0 ? "Round: its azimuth means nothing." : `Symmetry: ${formatSymmetry(symmetry)}.`;
  const getColour = (fraction) => `hsl(${360 * fraction} 75% 48%)`;
  setChildren(
    getElement("detail"),
    createCard(
      object.name,
      turning && createTurntable(turning),
      html("p", {}, `${formatCount(object.n_views, "view")}. `, symmetry != null && symmetryText),
      createConfusionWarning(object),
      similarObject && html("p", { class: "warning" }, "Looks like ", createObjectLink(similarObject.index)),
    ),
    views &&
      createCard(
        hasHeldOutViews ? "Coverage and error by angle" : "Coverage",
        createCoverageChart(object),
        hasHeldOutViews && createErrorChart(heldOutViews),
        hasHeldOutViews && createNote("Orange marks a misnamed view, or azimuths that no capture of this object has."),
        heldOut && !hasHeldOutViews && createNote("None of its views was held out, so it has no held-out error."),
      ),
    shape &&
      createCard(
        "Its manifold",
        createCurveCanvas([{ points: shape, getColour, width: 6 }], "Its manifold"),
        createNote("One revolution, coloured by azimuth. Where the curve meets itself, two poses may look alike. Drag to rotate."),
      ),
  );
}
