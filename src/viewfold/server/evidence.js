// The evidence for an answer: the seen and expected views, and the pose posterior.

function createPosteriorChart(posterior, answer) {
  const hasElevation = posterior[0].length > 2;
  const peak = Math.max(...posterior.map((pose) => pose.at(-1)));
  const yAxis = hasElevation ? ELEVATION_AXIS : createAxis(Math.min(100 * peak, 100), "probability", "%");
  function createMark(x, y, pose) {
    const azimuth = pose[0];
    const probability = pose.at(-1);
    if (hasElevation) return createDot(x(azimuth), y(pose[1]), "var(--accent)", 5 * Math.sqrt(probability / peak));
    const top = y(100 * probability);
    return svg("rect", { x: x(azimuth) - 2, width: 4, y: top, height: Math.max(y(0) - top, 0), fill: "var(--accent)" });
  }
  return createChart(AZIMUTH_AXIS, yAxis, (x, y) => {
    const answerX = x(answer.azimuth_deg);
    const endpoints = { x1: answerX, x2: answerX, y1: y(yAxis.min), y2: y(yAxis.max) };
    const answerLine = svg("line", { ...endpoints, stroke: "var(--warning)", "stroke-dasharray": 3 });
    return [posterior.map((pose) => createMark(x, y, pose)), answerLine];
  });
}

function createEvidence({ answer, seen, expected, posterior }) {
  const figures = expected && [createFigure(seen, "Seen in your image"), createFigure(expected, "Rendered by the model")];
  const chartNote = createNote("The posterior over the model's pose grid. The dashed line is the answer.");
  return [
    figures && html("div", {}, html("div", { class: "images" }, figures)),
    posterior && html("div", {}, createPosteriorChart(posterior, answer), chartNote),
  ];
}
