// Show the model, and connect the page's controls.

const MAX_LISTED_NAMES = 8;
let modelInfo = null;
let shownCards = [];

function showModelInfo({ id, instances, method, pose_space: space, statuses }) {
  const names = [...new Set(instances.map((row) => row.instance))];
  const nameList = names.slice(0, MAX_LISTED_NAMES).join(", ") + (names.length > MAX_LISTED_NAMES ? ", …" : ".");
  const objects = formatCount(names.length, "object");
  setChildren(getElement("about"), `Model ${id}. Method: ${method}. Pose: ${space}. ${objects}: ${nameList}`);
  getElement("cannot-reject").hidden = statuses.includes("unknown");
}

// The service may have been restarted with another model since the last call.
async function loadModelInfo() {
  try {
    const info = await fetchJson("info");
    if (info.id !== modelInfo?.id) initialiseOptions(info);
    modelInfo = info;
    showModelInfo(info);
  } catch (error) {
    setChildren(getElement("about"), error.message);
  }
}

function showCards(cards) {
  shownCards = cards;
  setChildren(getElement("results"), cards.map((card) => card.element));
}

async function showFiles(files) {
  if (!files.length) return;
  stopCamera();
  const cards = (await pairFiles(files)).map((view) => new ResultCard(view));
  showCards(cards);
  await loadModelInfo();
  scheduleUpdates(cards);
}

function handleDrag(event) {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  getElement("drop").classList.toggle("dragover", event.type === "dragover");
  if (event.type === "drop") showFiles(listDroppedFiles(event.dataTransfer));
}

function handleOptionChange() {
  if (modelInfo) showApplicableOptions(modelInfo);
  scheduleUpdates(shownCards);
}

async function handleLogin(event) {
  event.preventDefault();
  await loadModelInfo();
  scheduleUpdates(shownCards);
}

// The scripts are concatenated in name order, so this waits until all are defined.
document.addEventListener("DOMContentLoaded", () => {
  for (const eventType of ["dragover", "dragleave", "drop"]) document.addEventListener(eventType, handleDrag);
  document.addEventListener("paste", (event) => showFiles([...event.clipboardData.files]));
  getElement("file").addEventListener("change", (event) => showFiles(takeChosenFiles(event.target)));
  getElement("camera").addEventListener("click", toggleCamera);
  getElement("options").addEventListener("change", handleOptionChange);
  getElement("login").addEventListener("submit", handleLogin);
  getElement("login").hidden = !facts.needs_token;
  if (facts.needs_token) setChildren(getElement("about"), "Enter the service's token.");
  else loadModelInfo();
});
