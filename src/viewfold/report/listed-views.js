// The training views that the model lists by name: suspect labels, and the worst held-out results.

function createViewCard({ source, label, answer, images }, answerHeading, note) {
  const figures = images && [
    createFigure(images.view, "This view"),
    images.expected && createFigure(images.expected, "Its label"),
    images.answered && createFigure(images.answered, answerHeading),
  ];
  return createCard(
    source,
    html("p", {}, `Labelled: ${label}`, html("br"), html("span", { class: "warning" }, `${answerHeading}: ${answer}`), note),
    figures && html("div", { class: "images" }, figures),
  );
}

function showSuspects() {
  const cards = facts.listed_views.suspect.map((view) => createViewCard(view, "Looks like"));
  if (!cards.length) return;
  showSection(
    "suspects",
    "Suspect labels",
    createNote("Each of these views disagrees with its neighbours, and fits another label far better. The clearest case is first."),
    html("div", { class: "grid views" }, cards),
  );
}

function showWorstViews() {
  const { misnamed, "pose error": inaccurate } = facts.listed_views;
  const createGroup = (id, title, cards) =>
    cards.length > 0 && html("div", { id }, html("h3", {}, title), html("div", { class: "grid views" }, cards));
  if (!misnamed.length && !inaccurate.length) return;
  showSection(
    "worst",
    "The worst views",
    createNote(
      "Answers to held-out views. The images beside a view are rendered from the other views. ",
      facts.suspect_views.length > 0 && "Suspect views are left out here, but may have caused these errors.",
    ),
    createGroup(
      "pose-errors",
      "The largest pose errors",
      inaccurate.map((view) => createViewCard(view, "Answer", ` (${formatDegrees(view.score)} off)`)),
    ),
    createGroup("misnamed", "Misnamed", misnamed.map((view) => createViewCard(view, "Answer"))),
  );
}
