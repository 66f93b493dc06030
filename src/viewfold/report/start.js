// The page's start-up. Scripts are joined in name order, and this one must be the last.

function setListOffset(offset) {
  listState.offset = offset;
  showList();
}

getElement("search").addEventListener("input", () => {
  setListOffset(0);
  if (heldOut) showConfusions();
});
getElement("search").addEventListener("keydown", (event) => {
  const [match] = event.key === "Enter" ? findMatches() : [];
  if (match) scrollToObject(match.index);
});
getElement("previous").addEventListener("click", () => setListOffset(listState.offset - ROWS_PER_PAGE));
getElement("next").addEventListener("click", () => setListOffset(listState.offset + ROWS_PER_PAGE));

const shapedObjects = objects.filter((object) => object.symmetry_axes);
showHeader();
showVerdict();
showSuspects();
showHeadlineFigures();
if (facts.test) showTestResults(facts.test);
if (facts.has_detector) showDetector(facts.test?.frames);
if (shapedObjects.length) showMetricPoses(shapedObjects, facts.test?.poses);
if (heldOut) showAccuracy();
showWorstViews();
if (calibration) showCalibration();
selectObject(findMatches()[0].index);
