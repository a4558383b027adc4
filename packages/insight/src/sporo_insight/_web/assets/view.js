// Keeps the view in the URL. Every control only changes the URL; the server draws from it.
(() => {
  const PATIENCE_MILLISECONDS = 15_000;
  const search = document.getElementById("search");
  const hints = JSON.parse(search.dataset.hints);
  const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
  let picked = []; // the runs that the server shows when none has been chosen
  let revealed = "";
  let page = null;

  // The address always names the runs in view, so that a link shows those. Where the user has not chosen them, the
  // history notes that they are only implied, and this window goes on following the newest.
  function settings() {
    const now = new URLSearchParams(location.search);
    for (const name of history.state?.implied ?? []) now.delete(name);
    return now;
  }

  function nameRuns(named) {
    const now = settings();
    const implied = Object.keys(named).filter((name) => !now.has(name) && named[name].length);
    for (const name of implied) for (const run of named[name]) now.append(name, run);
    if (String(now) !== location.search.slice(1)) history.replaceState({ implied }, "", `?${now}`);
  }

  function read() {
    const now = settings();
    const isDark = now.has("theme") ? now.get("theme") === "dark" : systemIsDark.matches;
    document.documentElement.dataset.theme = isDark ? "dark" : "light";
    if (now.get("page") !== page) for (const pane of document.querySelectorAll("main, #body")) pane.scrollTo(0, 0);
    page = now.get("page");
    search.placeholder = hints[now.get("page")] ?? Object.values(hints)[0];
    if (search.value !== (now.get("q") ?? "")) search.value = now.get("q") ?? "";
    return { query: String(now), isDark };
  }

  const publish = () => window.dash_clientside.set_props?.("view", { data: read() });

  function change({ toggle, ...changes }, isStep = true) {
    const now = settings();
    if (toggle !== undefined) {
      const runs = new Set(now.has("runs") ? now.getAll("runs").filter(Boolean) : picked);
      if (!runs.delete(toggle)) runs.add(toggle);
      changes.runs = runs.size ? [...runs] : [""];
    }
    const before = String(now);
    for (const [name, value] of Object.entries(changes)) {
      now.delete(name);
      for (const each of [value ?? []].flat()) now.append(name, each);
    }
    if (String(now) === before) return;
    history[isStep ? "pushState" : "replaceState"](null, "", `?${now}`);
    nameRuns({ runs: picked });
    publish();
  }

  function fill(update) {
    if (!update) return;
    picked = update.named.runs;
    if (update.query === String(settings())) nameRuns(update.named);
    for (const [chart, figure] of Object.entries(update.figures)) dash_clientside.set_props({ chart }, { figure });
    const query = settings().get("q") ?? "";
    if (query !== revealed) {
      revealed = query;
      setTimeout(() => document.querySelector(".node.match")?.scrollIntoView({ block: "center", inline: "center" }), 100);
    }
  }

  function zoom() {
    const changes = {};
    for (const { prop_id: source, value } of dash_clientside.callback_context.triggered) {
      if (!value) continue;
      const { chart } = JSON.parse(source.slice(0, source.lastIndexOf(".")));
      for (const axis of "xy") {
        const ends = [0, 1].map((end) => value[`${axis}axis.range[${end}]`]);
        if (value[`${axis}axis.autorange`]) changes[`zoom.${chart}.${axis}`] = null;
        else if (ends.every(Number.isFinite)) changes[`zoom.${chart}.${axis}`] = ends.join();
      }
    }
    change(changes, false);
  }

  // Dash reports a failed request only in the console, and one that hangs not at all.
  const plainFetch = window.fetch;
  window.fetch = async (...request) => {
    const mark = (isOffline) => (document.getElementById("offline").hidden = !isOffline);
    const timer = setTimeout(mark, PATIENCE_MILLISECONDS, true);
    let answer;
    try {
      return (answer = await plainFetch(...request));
    } finally {
      clearTimeout(timer);
      mark(!answer?.ok);
      if (answer?.status === 401) location.reload(); // a new server has a new token, and will ask for it
      // Dash pauses the poll during a request, and after a failed one would leave it paused.
      if (!answer?.ok) setTimeout(dash_clientside.set_props, 1000, "poll", { disabled: false });
    }
  };

  document.addEventListener("click", ({ target }) => {
    const control = target.closest("button");
    const isDrawerOpen = document.body.classList.contains("drawer");
    const staysOpen = isDrawerOpen && target.closest("#sidebar") && !control?.matches(".one");
    document.body.classList.toggle("drawer", Boolean(control?.id === "drawer" ? !isDrawerOpen : staysOpen));
    if (control?.dataset.set) change(JSON.parse(control.dataset.set));
    else if (control?.id === "theme") change({ theme: read().isDark ? "light" : "dark" }, false);
    else if (control?.dataset.png) {
      const { data, layout } = control.closest(".card").querySelector(".js-plotly-plot");
      const filename = control.dataset.png.replace(/[^A-Za-z0-9]+/g, "_");
      const figure = { data, layout: { ...layout, showlegend: true } };
      Plotly.downloadImage(figure, { format: "png", width: 900, height: 500, scale: 2, filename });
    }
  });
  document.addEventListener("change", ({ target }) => {
    if (target.dataset.name) change({ [target.dataset.name]: target.value || null });
  });
  // A finger on a chart scrolls the page, which charts fill on a phone. Plotly would take it for a zoom.
  document.addEventListener("touchstart", (event) => event.target.closest(".draglayer") && event.stopPropagation(), true);
  search.addEventListener("input", () => change({ q: search.value || null, show: null }, false));
  addEventListener("popstate", publish);
  systemIsDark.addEventListener("change", publish);
  window.dash_clientside = { ...window.dash_clientside, insight: { read, fill, zoom } };
  read();
})();
