// Dash draws a part of the window anew when anything in it changes. This fills its menus, and puts back the focus and
// the scroll positions that went with the old elements.
(() => {
  const CONTROLS = "button, a, select, [tabindex]";
  const SCROLLED = ".list, .scrolls";
  const scrolls = new Map();
  let focused = null;
  let revealed = null;

  // What an element is to the user, whichever element draws it now.
  function identity(element, label) {
    const card = element.closest(".card")?.querySelector("h2")?.title;
    return JSON.stringify([element.parentElement.closest("[id]")?.id, card, element.tagName, label]);
  }
  const controlName = (each) =>
    identity(each, each.id || each.title || each.dataset.name || Object.keys(JSON.parse(each.dataset.set ?? "{}"))[0] + each.textContent);
  const controlsNamed = (name) => [...document.querySelectorAll(CONTROLS)].filter((each) => controlName(each) === name);

  function fillMenus() {
    for (const menu of document.querySelectorAll("select[data-options]")) {
      const { options, chosen } = menu.dataset;
      if (menu.filledWith === options + chosen) continue;
      menu.filledWith = options + chosen;
      menu.replaceChildren(...JSON.parse(options).map(([value, label]) => new Option(label, value)));
      menu.value = chosen;
    }
  }

  function restoreScrolls() {
    for (const element of document.querySelectorAll(SCROLLED)) {
      if (!element.isRestored) element.scrollTo(...(scrolls.get(identity(element, element.className)) ?? [0, 0]));
      element.isRestored = true;
    }
  }

  function restoreFocus() {
    const active = document.activeElement;
    if (!document.hasFocus()) return; // in a notebook, the user may be typing in a cell
    if (!focused || (active !== document.body && controlName(active) === focused.name)) return;
    const alike = controlsNamed(focused.name);
    const control = alike[focused.place] ?? alike[0];
    // A stepper's button is disabled at its end, and then its menu takes the focus.
    (control?.disabled ? control.parentElement.querySelector("select") : control)?.focus({ preventScroll: true });
  }

  function revealTab() {
    const tab = document.querySelector('.tab[aria-pressed="true"]');
    if (!tab || tab === revealed) return;
    revealed = tab;
    tab.parentElement.scrollLeft = tab.offsetLeft - innerWidth / 3; // scrollIntoView would move a notebook too
  }

  document.addEventListener("focusin", ({ target }) => {
    const name = target.matches(CONTROLS) && controlName(target);
    focused = name ? { name, place: controlsNamed(name).indexOf(target) } : null;
  });
  document.addEventListener("pointerdown", ({ target }) => target.closest(CONTROLS) || (focused = null), true);
  document.addEventListener(
    "scroll",
    ({ target }) => target.matches?.(SCROLLED) && scrolls.set(identity(target, target.className), [target.scrollLeft, target.scrollTop]),
    true,
  );
  new MutationObserver((changes) => {
    if (changes.every(({ target }) => target.closest(".js-plotly-plot"))) return;
    fillMenus();
    restoreScrolls();
    restoreFocus();
    revealTab();
  }).observe(document.body, { childList: true, subtree: true, attributeFilter: ["data-options", "data-chosen", "title"] });
})();
