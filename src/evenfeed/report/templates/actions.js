// What the reader can take from the page: code, a larger picture, and a file.

for (const button of document.querySelectorAll("[data-copies]")) {
  button.onclick = async () => {
    const code = byId(button.dataset.copies);
    try {
      await navigator.clipboard.writeText(code.textContent);
      button.textContent = "Copied";
    } catch {
      // A page that is served over plain HTTP has no clipboard.
      getSelection().selectAllChildren(code);
      button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
    }
    setTimeout(() => (button.textContent = "Copy"), 1500);
  };
}

const viewer = byId("viewer");
let viewed, isLeftByBack;

function view(picture) {
  viewed = picture;
  fill(viewer.querySelector("img"), { src: picture.src, alt: picture.alt }, []);
  byId("viewer-name").textContent = picture.title;
  byId("viewer-note").textContent = picture.alt;
  if (viewer.open) return;
  viewer.showModal();
  isLeftByBack = false;
  history.pushState(history.state, ""); // Back then closes the picture, and stays in the report.
  byId("viewer-close").focus(); // Browsers also try an autofocus attribute when the page loads.
}

function step(by) {
  const pictures = [...viewed.closest("section").querySelectorAll(".thumbnail img")];
  view(pictures.at((pictures.indexOf(viewed) + by) % pictures.length));
}

document.addEventListener("click", ({ target }) => {
  const thumbnail = target.closest(".thumbnail");
  if (thumbnail) view(thumbnail.querySelector("img"));
  else if (target.dataset.step) step(Number(target.dataset.step));
  else if (target === viewer) viewer.close(); // Only the backdrop is the dialog itself.
});
window.onpopstate = () => {
  isLeftByBack = viewer.open;
  viewer.close();
};
viewer.onclose = () => isLeftByBack || history.back();
viewer.onkeydown = ({ key }) => {
  if (key === "ArrowLeft" || key === "ArrowRight") step(key === "ArrowLeft" ? -1 : 1);
};

// `packed` is the file in gzip and base64.
async function download(packed, name) {
  const bytes = Uint8Array.from(atob(packed), (letter) => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  const file = await new Response(stream, { headers: { "Content-Type": "text/csv" } }).blob();
  element("a", { href: URL.createObjectURL(file), download: name }).click();
}
