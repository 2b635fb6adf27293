"use strict";

const element = (id) => document.getElementById(id);
const write = (id, text) => { element(id).textContent = text; };
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const milliseconds = (value) => (value === null ? "–" : `${value.toFixed(1)} ms`);
// Relative, to work behind a proxy; built from parts, as fetch refuses an address with a password.
const address = (path) => new URL(path, location.origin + location.pathname);

async function show(id, url) {
  const image = element(id);
  image.src = url;
  // A browser may not know the format of an upload, such as TIFF.
  const size = await image.decode().then(() => `${image.naturalWidth}×${image.naturalHeight}`, () => "");
  image.parentElement.querySelector("span").textContent = size;
}

function showState(problem) {
  write("state", problem);
  element("live").classList.toggle("stale", problem !== "");
}

function showStatus({ model, scale, backend, source, live }) {
  write("model", `${model}, ×${scale}, with ${backend}`);
  element("live").hidden = !live;
  if (!live) return;
  write("source", source);
  write("fps", live.fps.toFixed(1));
  write("p50", milliseconds(live.latency_ms.p50));
  write("p95", milliseconds(live.latency_ms.p95));
  for (const name of ["dropped", "failed", "reconnects"]) write(name, live[name]);
  showState(live.receiving ? "" : "Waiting for frames from the source.");
}

async function watch() {
  let seen = 0;
  for (;;) {
    try {
      const reply = await (await fetch(address(`live?seen=${seen}`))).json();
      showStatus(reply);
      if (!reply.live) return;
      if (reply.frame) {
        seen = reply.frame.number;
        const jpeg = (side) => show(`live-${side}`, `data:image/jpeg;base64,${reply.frame[side]}`);
        await Promise.all([jpeg("input"), jpeg("output")]);
        await new Promise(requestAnimationFrame); // also holds a hidden tab still
      } else {
        await pause(50);
      }
    } catch (error) {
      showState("The server does not answer. Trying again.");
      seen = 0;
      await pause(1000);
    }
  }
}

async function restore() {
  const picker = element("file");
  const file = picker.files[0];
  if (!file) return;
  picker.disabled = element("result").hidden = element("save").hidden = true;
  element("outcome").className = "";
  write("outcome", "Restoring…");
  const started = performance.now();
  try {
    const reply = await fetch(address("restore"), { method: "POST", body: file });
    if (reply.status === 413) throw new Error("The file is too large. Scale it down first.");
    if (!reply.ok) throw new Error((await reply.json()).error);
    const restored = URL.createObjectURL(await reply.blob());
    for (const id of ["file-input", "file-output"]) URL.revokeObjectURL(element(id).src);
    await Promise.all([show("file-input", URL.createObjectURL(file)), show("file-output", restored)]);
    element("save").href = restored;
    element("save").download = file.name.replace(/\.[^.]*$/, "") + "-restored.png";
    element("result").hidden = element("save").hidden = false;
    write("outcome", `Restored in ${Math.round(performance.now() - started)} ms.`);
  } catch (error) {
    element("outcome").className = "failed";
    write("outcome", error.message);
  }
  picker.disabled = false;
}

element("file").addEventListener("change", restore);
watch();
