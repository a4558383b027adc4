// Keeps the scroll position of each view of the Graph page, which a redraw would lose.
(() => {
  const places = new Map(); // by the canvas's data-place: its scroll position, and the node that was chosen there
  let shown = { canvas: null, place: null };
  const chosenIn = (canvas) => canvas.querySelector('[aria-pressed="true"]');
  const keyOf = (node) => node && `${node.title} ${node.textContent}`;

  function note(canvas) {
    places.set(canvas.dataset.place, { left: canvas.scrollLeft, top: canvas.scrollTop, key: keyOf(chosenIn(canvas)) });
  }

  function follow() {
    const canvas = document.querySelector(".canvas[data-place]");
    const isNew = canvas !== shown.canvas || canvas?.dataset.place !== shown.place;
    const isSameView = canvas?.dataset.place === shown.place;
    shown = { canvas, place: canvas?.dataset.place };
    if (!canvas?.querySelector(".node")) return void (shown.canvas = null); // it is not drawn yet
    if (isNew) {
      const before = places.get(shown.place);
      const chosen = chosenIn(canvas);
      const middle = canvas.querySelector(".frame") ?? canvas.querySelector(".node"); // of a canvas that is too narrow
      canvas.scrollTo(before ?? { left: middle.offsetLeft + 10 + (middle.offsetWidth - canvas.clientWidth) / 2, top: 0 });
      const wanted = canvas.querySelector(".match") ?? (keyOf(chosen) === before?.key ? null : chosen);
      if (wanted && !(isSameView && before)) wanted.scrollIntoView({ block: "center", inline: "center" });
    }
    note(canvas);
  }

  document.addEventListener("scroll", ({ target }) => target === shown.canvas && note(target), true);
  new MutationObserver(follow).observe(document.body, { subtree: true, childList: true, attributeFilter: ["data-place"] });
})();
