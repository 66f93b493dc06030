// The card of one view: its preview, its box and its answers.

const BOX_NOTE = "A box asks about one object, without the work plane, workspace or extrinsics. Clear it to use those.";

class ResultCard {
  #title = html("h3");
  #viewer = new Viewer((box) => this.#setBox(box.join(", ")));
  #boxField = html("input", {
    type: "text",
    class: "box",
    placeholder: "Box: drag, or x, y, w, h",
    "aria-label": "Box: left, top, width and height in pixels",
    change: (event) => this.#setBox(event.target.value),
  });
  #clearButton = html("button", { hidden: "", click: () => this.#setBox("") }, "Clear box");
  #depthButton = html("label", { class: "button" }, "Add depth", html("input", { type: "file", change: (event) => this.#setDepth(event) }));
  #controls = html("div", { class: "controls", hidden: "" }, this.#boxField, this.#clearButton, this.#depthButton);
  #answer = html("div", { class: "answer" }, createNote("Predicting…"));
  #evidence = html("div", { class: "columns evidence" });
  #box = "";
  #version = 0; // Counts changes of the input, so that a response to an earlier input is not shown.

  // view: `file` and optionally `depth`; null for a camera, which gives one for each frame.
  constructor(view) {
    this.view = view;
    const columns = html("div", { class: "columns" }, html("div", {}, this.#viewer.element, this.#controls), this.#answer);
    this.element = html("section", { class: view ? "card result" : "card result live" }, this.#title, columns, this.#evidence);
    this.#depthButton.hidden = !view;
    if (view) this.#answer.setAttribute("aria-live", "polite");
    this.#showTitle();
  }

  invalidate() {
    this.#version++;
    this.element.setAttribute("aria-busy", true);
  }

  // Request and show the answers, and return whether that succeeded. sceneQuery: further parameters for a scene.
  async update(view = this.view, sceneQuery = {}) {
    const version = this.#version;
    const isScene = isSceneSelected() && !this.#box;
    const query = { ...readQuery(isScene), ...(isScene && sceneQuery), ...(this.#box && { box: this.#box }) };
    const outcome = await postView(isScene ? "explain-scene" : "explain", query, view).catch((error) => error);
    if (version !== this.#version) return true;
    if (outcome instanceof Error) this.#showError(outcome);
    else this.#showExplanation(outcome, Boolean(query.closed_set) || !getElement("cannot-reject").hidden);
    this.element.setAttribute("aria-busy", false);
    return !(outcome instanceof Error);
  }

  #showExplanation(explanation, isForced) {
    const { answer, answers, preview, frame_size: frameSize } = explanation;
    const modelId = answer?.model_id ?? explanation.model_id;
    const lacksSceneOptions = answer && isSceneSelected();
    const summary = answer ? createAnswerSummary(explanation, isForced) : createSceneSummary(explanation);
    this.#viewer.showFrame(preview, frameSize, answer ? [{ box: answer.box, isOutlined: true }] : listSceneMarks(answers));
    this.#controls.hidden = false;
    setChildren(this.#answer, ...summary, lacksSceneOptions && createNote(BOX_NOTE), modelId && createNote(`Answered by model ${modelId}.`));
    setChildren(this.#evidence, answer && createEvidence(explanation));
  }

  #showError(error) {
    const retryButton = this.view && html("button", { click: () => scheduleUpdates([this]) }, "Try again");
    this.#viewer.element.hidden = true; // It may show earlier answers.
    this.#controls.hidden = false;
    setChildren(this.#answer, html("p", { class: "warning", role: "alert" }, error.message), retryButton);
    setChildren(this.#evidence);
  }

  #showTitle() {
    const { file, depth } = this.view ?? {};
    setChildren(this.#title, file?.name ?? "Camera", depth && ` with depth ${depth.name}`);
  }

  #setBox(text) {
    this.#box = normaliseNumbers(text);
    this.#boxField.value = text;
    this.#clearButton.hidden = !this.#box;
    this.#viewer.showSelection(this.#box.split(",").map(Number));
    scheduleUpdates([this]);
  }

  // If the card holds only depth, the chosen file is its colour image.
  async #setDepth(event) {
    const [chosen] = takeChosenFiles(event.target);
    if (!chosen) return;
    const [own, other] = await Promise.all([this.view.file, chosen].map(classifyFile));
    const isColour = !this.view.depth && own.depthRank > other.depthRank && !/\.tiff?$/i.test(chosen.name);
    const isReplacement = !this.view.depth && own.depthRank === 2 && !isColour;
    if (isColour) this.view = { file: chosen, depth: own.file };
    else this.view = isReplacement ? { file: chosen } : { ...this.view, depth: chosen };
    this.#showTitle();
    scheduleUpdates([this]);
  }
}

const pendingCards = new Set();
let isUpdating = false;

// Files are sent one at a time, so that hundreds of them do not fill the service's memory.
async function scheduleUpdates(cards) {
  for (const card of cards) {
    card.invalidate();
    if (card.view) pendingCards.add(card);
  }
  if (isUpdating) return;
  isUpdating = true;
  try {
    for (const card of pendingCards) {
      pendingCards.delete(card);
      if (card.element.isConnected) await card.update();
    }
  } finally {
    isUpdating = false;
  }
}
