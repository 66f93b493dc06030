// The form of options. Its fields are named after the service's query parameters.

const getOptionFields = () => getElement("options").elements;
const isSceneSelected = () => getOptionFields().route.value === "explain-scene";

// Numbers may be pasted with spaces or brackets, as NumPy and calibration files print them.
const normaliseNumbers = (text) => text.split(/[\s,;[\]()]+/).filter(Boolean).join(",");

// Show only the options that apply to the model and the route. `data-needs` lists each one's conditions.
function showApplicableOptions(info) {
  const isInPlane = info.method === "in-plane";
  const conditions = {
    rejection: info.statuses.includes("unknown"),
    scene: isSceneSelected(),
    plane: isInPlane,
    solid: !isInPlane,
    table: !isInPlane && !info.has_detector,
  };
  for (const label of document.querySelectorAll("[data-needs]")) {
    label.hidden = !label.dataset.needs.split(" ").every((name) => conditions[name]);
  }
}

function initialiseOptions(info) {
  const findsObjects = info.has_detector || info.method === "in-plane";
  getOptionFields().route.value = findsObjects ? "explain-scene" : "explain";
  const label = findsObjects ? "Every object in the frame" : "Every object on a table (needs depth and intrinsics)";
  setChildren(getElement("scene-label"), label);
  showApplicableOptions(info);
}

function readQuery(isScene) {
  const query = {};
  for (const field of getOptionFields()) {
    const label = field.closest("label");
    const isSceneOption = label.dataset.needs?.includes("scene");
    if (field.name === "route" || label.hidden || (isSceneOption && !isScene)) continue;
    const value = field.type === "checkbox" ? field.checked : normaliseNumbers(field.value);
    if (value) query[field.name] = value;
  }
  return query;
}
