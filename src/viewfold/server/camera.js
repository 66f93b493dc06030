// The browser's camera. The next frame is sent when the last one is answered, so frames never queue.

const CAMERA_CONSTRAINTS = { video: { facingMode: "environment" } };
const CAMERA_JPEG_QUALITY = 0.92;
const RETRY_DELAY_MS = 1000;
const CAMERA_ERRORS = {
  NotAllowedError: "Access to the camera was denied. Allow it in the browser's settings for this page.",
  NotFoundError: "The browser finds no camera.",
  NotReadableError: "The camera cannot be opened. Close any other program that uses it.",
};

let cameraStream = null;

function stopCamera() {
  cameraStream?.getTracks().forEach((track) => track.stop());
  cameraStream = null;
  setChildren(getElement("camera"), "Start camera");
}

async function openCamera() {
  if (!navigator.mediaDevices) throw new Error("Browsers offer the camera only over HTTPS or on localhost.");
  const video = html("video", { playsinline: "" });
  video.muted = true;
  video.srcObject = await navigator.mediaDevices.getUserMedia(CAMERA_CONSTRAINTS);
  await video.play();
  return video;
}

async function captureFrame(video, canvas) {
  canvas.width = video.videoWidth;
  canvas.height = video.videoHeight;
  canvas.getContext("2d").drawImage(video, 0, 0);
  const jpeg = await new Promise((resolve) => canvas.toBlob(resolve, "image/jpeg", CAMERA_JPEG_QUALITY));
  return new File([jpeg], "camera.jpg");
}

async function streamFrames(video, card) {
  const canvas = html("canvas");
  const sequence = crypto.randomUUID();
  let view = null;
  while (cameraStream === video.srcObject) {
    const sceneQuery = { sequence, time_s: performance.now() / 1000 };
    view = { file: await captureFrame(video, canvas) };
    const hasSucceeded = await card.update(view, sceneQuery);
    if (!hasSucceeded) await new Promise((resolve) => setTimeout(resolve, RETRY_DELAY_MS));
    await new Promise(requestAnimationFrame); // It does not fire while the page is hidden.
  }
  card.view = view; // The last frame becomes a still image, to which boxes and options apply.
}

async function toggleCamera() {
  if (cameraStream) return stopCamera();
  const button = getElement("camera");
  setChildren(getElement("camera-error"));
  button.disabled = true; // A second click during the permission prompt would open a second stream.
  const video = await openCamera().catch((error) => {
    setChildren(getElement("camera-error"), CAMERA_ERRORS[error.name] ?? error.message);
  });
  button.disabled = false;
  if (!video) return;
  cameraStream = video.srcObject;
  cameraStream.getVideoTracks()[0].addEventListener("ended", () => {
    stopCamera();
    setChildren(getElement("camera-error"), "The camera was disconnected.");
  });
  setChildren(button, "Stop camera");
  const card = new ResultCard(null);
  showCards([card]);
  await streamFrames(video, card);
}
