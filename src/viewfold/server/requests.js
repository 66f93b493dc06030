// Requests to the service. Every failure becomes an Error whose message gives the cause.

function showTokenError(message) {
  setChildren(getElement("token-error"), message);
  getElement("token").setAttribute("aria-invalid", Boolean(message));
}

async function fetchJson(path, options = {}) {
  const token = getElement("token").value.trim();
  const isValidHeader = /^[!-~]+$/.test(token); // Otherwise `fetch` would throw, and the token is wrong anyway.
  const headers = isValidHeader ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new Error(`The service at ${location.host} cannot be reached. Check the network, and that viewfold serve is running.`);
  });
  if (response.status === 401) {
    showTokenError(token ? "This token is wrong. Enter the value of VIEWFOLD_TOKEN." : "");
    throw new Error("Enter the service's token.");
  }
  const body = await response.json().catch(() => null);
  if (!response.ok || !body) throw new Error(body?.error ?? `The service failed with HTTP status ${response.status}. See its log.`);
  showTokenError("");
  return body;
}

// Read before the upload, since `fetch` reports an unreadable file as a network error.
async function readFile(file) {
  if (file.isDirectory) throw new Error(`${file.name} is a directory. Open it, and drop its files.`);
  try {
    return new Blob([await file.arrayBuffer()]);
  } catch {
    throw new Error(`${file.name} cannot be read. If it was changed or moved, choose it again.`);
  }
}

// A file without separate depth is sent as the body, for which the service decides whether it is colour or depth.
async function postView(route, query, { file, depth }) {
  let body = await readFile(file);
  if (depth) {
    const form = new FormData();
    form.append("image", body, file.name);
    form.append("depth", await readFile(depth), depth.name);
    body = form;
  }
  return fetchJson(`${route}?${new URLSearchParams({ ...query, name: file.name })}`, { method: "POST", body });
}
