// Results on test data, the detector, and poses in metres.

const FIRST_FAILURE_COUNT = 8;
const FAILURE_TITLES = {
  wrong: "Wrong name",
  unknown: "No name",
  "wrong pose": "Wrong pose",
  "untrained accepted": "Untrained, but named",
};

function createResultTiles({ counts, pose_scores: poseScores }, noun) {
  const count = (...outcomes) => outcomes.reduce((sum, outcome) => sum + (counts[outcome] ?? 0), 0);
  const trainedCount = count("correct", "wrong pose", "wrong", "unknown");
  const untrainedCount = count("untrained accepted", "untrained rejected");
  const getRate = (total, ...outcomes) => (total ? count(...outcomes) / total : null);
  const formatPercentage = (percentage) => formatPercent(percentage / 100);
  return createTiles(
    [getRate(trainedCount, "correct", "wrong pose"), formatPercent, `of ${formatCount(trainedCount, noun)} named correctly`],
    [getRate(trainedCount, "wrong"), formatPercent, "given a wrong name"],
    [getRate(trainedCount, "unknown"), formatPercent, "given no name"],
    [count("wrong pose") ? getRate(trainedCount, "wrong pose") : null, formatPercent, "named correctly, with a wrong pose"],
    [poseScores.median_deg, formatDegrees, "median pose error where the name is correct, up to symmetry"],
    [poseScores.coverage_pct, formatPercentage, "of those poses within their uncertainty; the target is 90%"],
    [getRate(untrainedCount, "untrained accepted"), formatPercent, `of ${untrainedCount} with untrained objects given a name`],
  );
}

function createFailureCards({ failures, n_failures: failureCount }) {
  const createFailureCard = ({ outcome, source, label, reason, image, answered }) =>
    createCard(
      source,
      html("p", {}, `Labelled: ${label}`),
      html("div", { class: "images" }, createFigure(image, "This image"), answered && createFigure(answered, "The answer")),
      html("p", {}, html("strong", { class: "warning" }, `${FAILURE_TITLES[outcome]}. `), reason),
    );
  const createFailureGrid = (subset) => html("div", { class: "grid failures" }, subset.map(createFailureCard));
  const others = failures.slice(FIRST_FAILURE_COUNT);
  return [
    failureCount > 0 && html("h3", {}, formatCount(failureCount, "failure")),
    createFailureGrid(failures.slice(0, FIRST_FAILURE_COUNT)),
    others.length > 0 && html("details", {}, html("summary", {}, `Show ${others.length} more`), createFailureGrid(others)),
  ];
}

function showTestResults({ crops }) {
  showSection(
    "test",
    "Test images",
    createResultTiles(crops, "image"),
    crops.counts.unlabelled > 0 && createNote(`Left out: ${formatCount(crops.counts.unlabelled, "image")} without a label.`),
    createFailureCards(crops),
  );
}

function showDetector(frames) {
  const introduction = html("p", {}, "The model has a detector: viewfold scene finds its objects in whole colour frames.");
  if (!frames) {
    const remedy = "To measure it, give --test a manifest of whole frames with a box for each object.";
    return showSection("detector", "The detector", createCard(null, introduction, createNote("It has not been measured. ", remedy)));
  }
  showSection(
    "detector",
    "The detector",
    introduction,
    createResultTiles(frames, "labelled object"),
    createNote(
      `It searched ${formatCount(frames.n_frames, "test frame")} without being shown the boxes. `,
      frames.n_unmatched > 0 && `It also named ${formatCount(frames.n_unmatched, "object")} where no box is labelled.`,
    ),
    createFailureCards(frames),
  );
}

function showMetricPoses(shapedObjects, recalls) {
  const formatAxis = ({ axis, order }) => `${formatSymmetry(order)} about (${axis.join(", ")})`;
  const formatAxes = (axes) => (axes.length ? formatAxis(axes[0]) + (axes.length > 1 ? `, and ${axes.length - 1} more` : "") : "none");
  const shapeRows = shapedObjects.map((object) => [
    createObjectLink(object.index),
    object.has_metric_pose ? "yes" : "no: fit with --mesh-units",
    object.size_text ?? "–",
    formatAxes(object.symmetry_axes),
  ]);
  const createRecallRow = (row) => [
    createName(row.object),
    String(row.n_targets),
    ...["mssd", "mspd", "vsd"].map((metric) => formatPercent(row[`${metric}_recall_pct`] && row[`${metric}_recall_pct`] / 100)),
  ];
  const remedy = "They have not been measured. That needs a detector, and a data set in BOP's format as --test.";
  showSection(
    "poses",
    "Poses in metres",
    createGrid(
      createCard(
        "Shapes",
        createTable(["Object", "In metres", "Size", "Symmetry"], shapeRows),
        createNote("Given the camera's intrinsics, answers are refined against these shapes. ", !recalls && remedy),
      ),
      recalls &&
        createCard(
          "BOP's recalls on the test frames",
          createTable(["Object", "Targets", "MSSD", "MSPD", "VSD"], recalls.map(createRecallRow)),
          createNote("With depth, where a frame has it."),
        ),
    ),
  );
}
