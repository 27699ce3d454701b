// What is selected. The address holds it, so that links and the browser's history work.

function selection() {
  const [, sort, index] = location.hash.match(/^#(group|cut)-(\d+)$/) ?? [];
  return { group: sort === "group" ? groups[index] : undefined, cut: sort === "cut" ? cuts[index] : undefined };
}

function select({ group, cut }) {
  const hash = group ? `#group-${group.index}` : cut ? `#cut-${cut.index}` : "";
  if (hash === location.hash) return follow();
  location.hash = hash;
}

// While the user is `searching`, the panel lists what was found, whatever is selected.
function showSelection(searching = false) {
  const { group, cut } = selection();
  const query = byId("search").value.trim();
  const found = query ? search(query) : undefined;
  highlight({ group, cut }, found && new Set(found.results.map((result) => result.group)));
  for (const launch of launches) launch.segment.classList.toggle("selected", launch === group?.launch);
  const panel = found && (searching || !(group || cut)) ? searchDetails(found)
    : group ? groupDetails(group) : cut ? cutDetails(cut) : overview();
  byId("details").replaceChildren(make("div", {}, panel));
  byId("details").scrollTop = 0;
}

function follow() {
  const { group, cut } = selection();
  if (group || cut) reveal(group ?? cut.to);
  showSelection();
}

function goHome() {
  byId("search").value = "";
  select({});
}

function start() {
  document.title = `${data.model} · cinn_like`;
  byId("home").textContent = data.model;
  const sizes = Object.entries(report.dims).sort().map(([name, size]) => `, ${name} = ${size}`).join("");
  byId("subtitle").textContent = `for ${report.target}${sizes}${report.device ? `, run on the ${report.device}` : ""}`;
  drawTotals();
  drawChart();
  drawGraph();
  const viewport = byId("viewport");
  zoom(Math.max(Math.min(1, viewport.clientWidth / view.width), 0.6));
  viewport.scrollTo((viewport.scrollWidth - viewport.clientWidth) / 2, 0);

  byId("home").onclick = goHome;
  byId("zoom-in").onclick = () => zoom(view.scale * 1.25);
  byId("zoom-out").onclick = () => zoom(view.scale / 1.25);
  byId("zoom-fit").onclick = () => zoom(Math.min(viewport.clientWidth / view.width, viewport.clientHeight / view.height));
  byId("search").oninput = () => showSelection(true);
  byId("search").onkeydown = ({ key, target }) => {
    const first = key === "Enter" && search(target.value.trim()).results[0];
    if (first) select(first);
  };
  document.onkeydown = ({ key }) => {
    if (key === "Escape") goHome();
  };
  window.onhashchange = follow;
  follow();
}

start();
