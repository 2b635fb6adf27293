"use strict";

const element = (id) => document.getElementById(id);
const write = (id, text) => { element(id).textContent = text; };
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const milliseconds = (value) => (value === null ? "–" : `${value.toFixed(1)} ms`);
// Relative, to work behind a proxy; built from parts, as fetch refuses an address with a password.
const address = (path) => new URL(path, location.origin + location.pathname);

const SILENCE_MS = 3000; // the server answers within a second, with or without a frame
const GIVE_UP_MS = 20000;
const TOKEN_REFUSED = "The server no longer accepts your token.";

let server = null; // its last status
let chosen = null;
let upload = null;

async function show(id, url) {
  const image = element(id);
  image.src = url;
  await image.decode().catch(() => {}); // it fails if a newer picture has taken its place
  const { naturalWidth: width, naturalHeight: height } = image;
  image.closest("figure").querySelector("span").textContent = width ? `${width}×${height}` : "too large to show";
  if (!id.endsWith("output")) return;
  // At 1:1, a restored pixel is a pixel of the screen, and the input is enlarged to match.
  const { style } = image.closest(".pair");
  style.setProperty("--width", `${width / devicePixelRatio}px`);
  style.setProperty("--height", `${height / devicePixelRatio}px`);
}

function showConnection(problem) {
  element("connection").hidden = !problem;
  element("connection").firstChild.textContent = problem;
  element("sign-in").hidden = problem !== TOKEN_REFUSED;
  if (problem) element("live").classList.add("stale");
}

function showCount(id, text) {
  element(id).parentElement.hidden = !text;
  write(id, text);
}

function showStatus(status) {
  const { model, scale, backend, source, live } = status;
  if (!server) element("lost").checked = status.lost === "black";
  server = status;
  showConnection("");
  write("model", `${model}, ×${scale}, with ${backend}`);
  element("live").hidden = !live;
  element("no-source").hidden = Boolean(live);
  if (!live) return;
  write("source", source);
  write("fps", live.fps.toFixed(1));
  write("p50", milliseconds(live.latency_ms.p50));
  write("p95", milliseconds(live.latency_ms.p95));
  for (const name of ["dropped", "failed", "reconnects"]) write(name, live[name]);
  const sent = live.packets_lost + live.packets_received;
  showCount("packets", sent ? `${live.packets_lost} (${(100 * live.packets_lost / sent).toFixed(1)}%)` : "");
  showCount("bitrate", "bitrate" in live ? `${Math.round(live.bitrate / 1000)} kbit/s` : "");
  const stream = address("live.mjpg");
  if (status.needs_token) Object.assign(stream, { username: "edgesr", password: "TOKEN" });
  if (element("stream").textContent !== stream.href) write("stream", stream.href); // keeps a selection
  element("stream-token").hidden = !status.needs_token;
  write("state", live.receiving ? "" : "Waiting for frames from the source.");
  element("live").classList.toggle("stale", !live.receiving);
}

const cutOff = () => showConnection("Cut off: the server does not answer. Trying again.");

async function poll(seen) {
  // A server that is paused, or behind a dead link, refuses nothing: it only stays silent.
  const silence = setTimeout(cutOff, SILENCE_MS);
  try {
    const reply = await fetch(address(`live?seen=${seen}`), { signal: AbortSignal.timeout(GIVE_UP_MS) });
    if (reply.status === 401) return null;
    if (!reply.ok) throw new Error(reply.statusText);
    return await reply.json();
  } finally {
    clearTimeout(silence);
  }
}

async function watch() {
  let seen = 0;
  for (;;) {
    try {
      const reply = await poll(seen);
      if (!reply) return showConnection(TOKEN_REFUSED); // asking on would prompt without end
      showStatus(reply);
      if (reply.frame) {
        seen = reply.frame.number;
        const jpeg = (side) => show(`live-${side}`, `data:image/jpeg;base64,${reply.frame[side]}`);
        await Promise.all([jpeg("input"), jpeg("output")]);
        await new Promise(requestAnimationFrame); // also holds a hidden tab still
      } else {
        await pause(reply.live ? 50 : 1000);
      }
    } catch (error) {
      cutOff();
      seen = 0;
      await pause(1000);
    }
  }
}

function showProgress(text, event) {
  const known = event && event.total;
  write("outcome", known ? `${text} ${Math.floor(100 * event.loaded / event.total)}%` : text);
  if (known) element("progress").value = event.loaded / event.total;
  else element("progress").removeAttribute("value");
}

// fetch cannot report the progress of an upload.
function post(request, file) {
  return new Promise((resolve, reject) => {
    let clock;
    request.open("POST", address(`restore?previews&lost=${element("lost").checked ? "black" : "none"}`));
    request.responseType = "blob";
    request.upload.onprogress = (event) => showProgress(`Sending ${file.name}:`, event);
    request.upload.onload = () => {
      let seconds = 0;
      showProgress(`Restoring ${file.name}…`);
      clock = setInterval(() => showProgress(`Restoring ${file.name}… ${++seconds} s`), 1000);
    };
    request.onprogress = (event) => {
      clearInterval(clock);
      showProgress("Receiving the result:", event);
    };
    request.onloadend = () => {
      clearInterval(clock);
      if (!request.status) return reject(new Error("The connection was lost. Choose the picture again."));
      const headers = { "Content-Type": request.getResponseHeader("Content-Type") };
      resolve(new Response(request.response, { status: request.status, headers }));
    };
    request.send(file);
  });
}

async function restored(request, file) {
  const limit = server ? server.max_upload_bytes : Infinity;
  if (file.size >= limit) throw new Error(`${file.name} is past the limit of ${limit / 2 ** 20} MiB. Scale it down first.`);
  const reply = await post(request, file);
  if (reply.ok) return reply.formData();
  if (reply.status === 401) throw new Error(TOKEN_REFUSED);
  const { error } = await reply.json().catch(() => ({}));
  throw new Error(error || `The server answered with status ${reply.status}.`);
}

async function restore(file) {
  if (!file) return;
  if (upload) upload.abort();
  const request = (upload = new XMLHttpRequest());
  const started = performance.now();
  chosen = file;
  element("result").hidden = element("save").hidden = true;
  element("progress").hidden = false;
  element("outcome").className = "";
  showProgress(`Sending ${file.name}…`);
  try {
    const files = await restored(request, file);
    if (request !== upload) return;
    const seconds = ((performance.now() - started) / 1000).toFixed(1);
    for (const old of [element("file-input").src, element("file-output").src, element("save").href]) URL.revokeObjectURL(old);
    const url = (name) => URL.createObjectURL(files.get(name) || files.get("restored"));
    await Promise.all([show("file-input", url("input")), show("file-output", url("output"))]);
    if (request !== upload) return;
    element("save").href = url("restored");
    element("save").download = file.name.replace(/\.[^.]*$/, "") + "-restored.png";
    element("result").hidden = element("save").hidden = false;
    const stretched = files.has("output") ? " It is shown with more contrast than it is saved with." : "";
    write("outcome", `Restored ${file.name} in ${seconds} s.${stretched}`);
  } catch (error) {
    if (request !== upload) return;
    element("outcome").className = "failed";
    write("outcome", error.message);
  }
  element("progress").hidden = true;
}

// The two panes of a pair move together, by scrolling or dragging.
for (const pane of document.querySelectorAll(".pane")) {
  pane.addEventListener("scroll", () => {
    for (const other of pane.closest(".pair").querySelectorAll(".pane")) {
      if (other.scrollLeft !== pane.scrollLeft || other.scrollTop !== pane.scrollTop) other.scrollTo(pane.scrollLeft, pane.scrollTop);
    }
  });
  pane.querySelector("img").addEventListener("mousemove", (event) => {
    if (event.buttons) pane.scrollBy(-event.movementX, -event.movementY);
  });
}
element("actual").addEventListener("change", ({ target }) => document.body.classList.toggle("actual", target.checked));
element("choose").addEventListener("click", () => element("file").click());
element("file").addEventListener("change", ({ target }) => {
  restore(target.files[0]);
  target.value = ""; // so that choosing the same file again is a change
});
element("lost").addEventListener("change", () => restore(chosen));
element("sign-in").addEventListener("click", () => location.reload());
document.addEventListener("dragover", (event) => event.preventDefault());
document.addEventListener("drop", (event) => {
  event.preventDefault();
  restore(event.dataTransfer.files[0]);
});
watch();
