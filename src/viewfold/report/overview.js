// The top of the page: what the model is, the verdict, and the headline figures.

function formatRecalibration({ n_known_images: knownCount, n_ignored_images: ignoredCount, uncertainty_factor: factor }) {
  const scaling = factor === 1 ? "" : `; uncertainties are scaled by ${factor.toFixed(2)}`;
  return ` Recalibrated with ${formatCount(knownCount, "known image")} and ${formatCount(ignoredCount, "ignored image")}${scaling}.`;
}

function showHeader() {
  document.title = `${facts.title}: viewfold report`;
  setChildren(getElement("title"), facts.title);
  const instanceCount = new Set(objects.map((object) => object.instance)).size;
  const viewCount = objects.reduce((sum, object) => sum + object.n_views, 0);
  setChildren(
    getElement("about"),
    facts.id && `Model ${facts.id}. `,
    `${formatCount(instanceCount, "object")} from ${formatCount(viewCount, "view")}. `,
    `Method: ${facts.method}. Features: ${facts.features ?? "your own"}. Pose: ${facts.pose_space}. `,
    `Answers can be: ${facts.statuses.join(", ")}.`,
    facts.recalibration && formatRecalibration(facts.recalibration),
  );
}

function showVerdict() {
  const { level, finding, steps: [nextStep, ...otherAdvice] } = facts.verdict;
  getElement("verdict").classList.add(level);
  setChildren(
    getElement("verdict"),
    html("p", { class: "finding" }, finding),
    html("p", {}, html("strong", {}, "Next step: "), nextStep),
    otherAdvice.length > 0 && [html("strong", {}, "Also:"), html("ul", {}, otherAdvice.map((line) => html("li", {}, line)))],
  );
}

// A tile is [value, format, caption]. Those without a value are omitted.
function createTiles(...tiles) {
  const createTile = ([value, format, caption]) =>
    value != null && createCard(null, html("div", { class: "headline" }, format(value)), createNote(caption));
  return html("div", { class: "tiles" }, tiles.map(createTile));
}

function showHeadlineFigures() {
  const showNote = (...text) => showSection("summary", "Accuracy in cross-validation", createNote(...text));
  if (!heldOut) {
    const requirement = "They need the default method, and three or more views of an object.";
    return showNote("This model has no held-out figures. ", requirement);
  }
  if (!heldOut.real) {
    const caveat = "so the held-out figures further down do not predict its accuracy on photos.";
    return showNote("This model was learned from renders, ", caveat);
  }
  const { n_views: viewCount, named, median_deg: medianDeg } = heldOut.real;
  const validatedCount = objects.filter((object) => object.heldOutViews.length && !object.up_axis).length;
  showSection(
    "summary",
    "Accuracy in cross-validation",
    createTiles(
      [named, formatPercent, `of ${formatCount(viewCount, "held-out view")} have the correct best guess`],
      [medianDeg, formatDegrees, "their median pose error, up to symmetry"],
      [calibration?.covered, formatPercent, "of held-out poses within their uncertainty; the target is 90%"],
      [calibration?.called_known, formatPercent, "of held-out views accepted as known; the rest would get no name"],
      [calibration?.strangers_named, formatPercent, "of the views of a held-out object given another's name"],
    ),
    createNote(
      "These are of your training images, without augmented copies or renders. ",
      hasPose && "Holding out a view doubles a gap, so with few views the pose errors are far too pessimistic. ",
      validatedCount < objects.length && `They cover ${validatedCount} of the ${formatCount(objects.length, "capture")}. `,
      "Another camera, lighting or scene can do worse.",
    ),
  );
}
