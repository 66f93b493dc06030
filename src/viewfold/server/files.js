// Group the chosen files into views, each a file and optionally its depth.

const ROLE = "(?<role>depth|depthcrop|crop|rgb|colou?r)";
const ROLE_PATTERNS = [
  new RegExp(`^(?<base>.*)[-_. ]${ROLE}(?<number>[-_. ]\\d[-_.\\d]*)?$`), // x_depth, x_depth_0001
  new RegExp(`^${ROLE}[-_. ]?(?<base>\\d*)$`), // depth, depth_0001
];
const PNG_BIT_DEPTH_OFFSET = 24; // The colour type follows it.

// The entries are valid only during the drop event.
function listDroppedFiles(transfer) {
  const items = [...transfer.items].filter((item) => item.kind === "file");
  return items.map((item) => {
    const entry = item.webkitGetAsEntry();
    return entry?.isDirectory ? entry : item.getAsFile();
  });
}

// Clearing the input makes it fire `change` again for a file of the same name.
function takeChosenFiles(input) {
  const files = [...input.files];
  input.value = "";
  return files;
}

async function isGrey16BitPng(file) {
  if (file.isDirectory || !/\.png$/i.test(file.name)) return false;
  const header = await file.slice(PNG_BIT_DEPTH_OFFSET, PNG_BIT_DEPTH_OFFSET + 2).arrayBuffer().catch(() => []);
  const [bitDepth, colourType] = new Uint8Array(header);
  return bitDepth === 16 && colourType === 0;
}

// Of two files, the one with the higher `depthRank` is the depth. A monochrome camera also writes 16-bit grey.
async function classifyFile(file) {
  const stem = file.name.toLowerCase().replace(/\.[^.]*$/, "");
  const match = ROLE_PATTERNS.map((pattern) => stem.match(pattern)).find(Boolean);
  const { base = stem, role = "", number = "" } = match?.groups ?? {};
  const isDepth = role.startsWith("depth") || /\.(npy|pcd|ply)$/i.test(file.name);
  const mayBeDepth = !role && (await isGrey16BitPng(file));
  return { file, base: base + number, depthRank: isDepth ? 2 : Number(mayBeDepth) };
}

// Files pair up by base name, as x.png and x_depth.png do. Two files alone need no common name if their roles are sure,
// unless they are numbered as different frames.
async function pairFiles(files) {
  const entries = await Promise.all(files.map(classifyFile));
  entries.sort((first, second) => first.file.name.localeCompare(second.file.name, "en", { numeric: true }));
  const numbers = new Set(entries.map(({ base }) => base.match(/\d+/g)?.map(Number).join()).filter(Boolean));
  const isOnePair = entries.length === 2 && Math.abs(entries[0].depthRank - entries[1].depthRank) === 2 && numbers.size < 2;
  const groups = isOnePair ? [entries] : [...Map.groupBy(entries, (entry) => entry.base).values()];
  return groups.flatMap((group) => {
    const [colour, depth] = group.toSorted((first, second) => first.depthRank - second.depthRank);
    if (group.length === 2 && colour.depthRank < depth.depthRank) return { file: colour.file, depth: depth.file };
    return group.map(({ file }) => ({ file }));
  });
}
