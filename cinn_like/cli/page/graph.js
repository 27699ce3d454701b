// Draws the groups as boxes and the cuts as arrows, where dagre puts them.

const BOX = { width: 340, head: 36, row: 19, foot: 8, rows: 6 };
// A layout of more boxes would take seconds, so a longer plan is drawn in stretches.
const MOST_BOXES = 200;
// More inputs and outputs than this would bury the groups. The details list them all.
const MOST_PORTS = 24;

const view = { first: 0, scale: 1, width: 0, height: 0, boxes: new Map(), arrows: new Map() };

const arrowKey = (cut) => `${standIn(cut.from).index} ${standIn(cut.to).index}`;
const drawable = () => groups.filter((group) => standIn(group) === group);

// The nodes that say most about a group, in the model's order.
function notableNodes(group) {
  const computing = group.nodes.filter((node) => !node.view);
  if (computing.length <= BOX.rows) return { shown: computing, more: 0 };
  const weight = (node) => greatest(node.ops, ({ op }) => (/dot|reduce|scan|scatter/.test(op) ? 2 : !/cast|merged/.test(op)));
  const best = new Set([...computing].sort((a, b) => weight(b) - weight(a)).slice(0, BOX.rows - 1));
  return { shown: computing.filter((node) => best.has(node)), more: computing.length - best.size };
}

function opsOf(node) {
  const names = distinct(node.ops.filter((op) => node.view || !op.view).map(({ op }) => op));
  const notable = names.filter((name) => name !== "cast");
  return (notable.length ? notable : names).join(" ");
}

function groupBox(group) {
  const { shown, more } = notableNodes(group);
  const alone = group.launch.groups.length === 1;
  const time = alone ? timeOf(group.launch) : group.schedules[0].estimated_us;
  const box = make(`button.box.${kindOf(group)}`, { onclick: () => select({ group }) },
    make("span.head", {},
      make("span.number", { title: `Launch ${group.launch.number}` }, `${group.launch.number}`),
      make("span.kind", {}, group.pattern_kind),
      make("span.figures", {}, `${bytes(group.bytes_moved)} · ${duration(time)}`)),
    shown.map((node) => make("span.node", { title: node.name },
      make("span.name", {}, brief(node.name, 38)), make("span.ops", {}, opsOf(node)))),
    more > 0 && make("span.node.more", {}, `and ${more} more`));
  box.classList.toggle("faulty", faultyLaunch?.groups.some((each) => standIn(each) === group) ?? false);
  view.boxes.set(group, box);
  return { element: box, width: BOX.width, height: BOX.head + BOX.row * (shown.length + (more > 0)) + BOX.foot };
}

function portBox(tensor) {
  const [name, type] = [tail(tensor.name, 24), tail(tensor.type, 28)];
  const element = make(`div.port.${tensor.role}`, { title: `${tensor.role} ${tensor.name}` },
                       make("span.name", {}, name), make("span.type", {}, type));
  return { element, width: 30 + Math.max(7.4 * name.length, 6 * type.length), height: 40 };
}

function frameOf(repeat) {
  const last = repeat.first + repeat.length * repeat.count;
  const toggle = () => {
    const anchor = launches[repeat.first].groups[0];
    repeat.folded = !repeat.folded;
    drawGraph();
    reveal(anchor);
    showSelection();
  };
  return make("div.frame", {}, make("button.fold", { onclick: toggle },
    make("b", {}, `× ${repeat.count}`), ` launches ${repeat.first + 1}–${last} · `,
    make("u", {}, repeat.folded ? "unfold" : "fold")));
}

function layOut(shown) {
  const graph = new dagre.graphlib.Graph({ compound: true });
  graph.setGraph({ ranksep: 40, nodesep: 24, edgesep: 18, marginx: 28, marginy: 28 });
  const drawn = new Set(shown);
  const id = (group) => `group ${standIn(group).index}`;
  for (const group of shown) {
    graph.setNode(id(group), groupBox(group));
    if (!group.repeat) continue;
    const frame = `repeat ${group.repeat.first}`;
    if (!graph.hasNode(frame)) graph.setNode(frame, { element: frameOf(group.repeat) });
    graph.setParent(id(group), frame);
  }
  for (const cut of edges) {
    const { from, to } = cut;
    const toNextRun = from.repeat?.folded && from.repeat === to.repeat && from.run !== to.run;
    if (toNextRun || !drawn.has(standIn(from)) || !drawn.has(standIn(to))) continue;
    if (graph.hasEdge(id(from), id(to))) continue;
    // Neighbours in time weigh more, which keeps the main line straight.
    const weight = standIn(to).index - standIn(from).index === 1 ? 4 : 1;
    graph.setEdge(id(from), id(to), { cut, weight, width: 66, height: 18, labelpos: "c" });
  }
  const inputs = shown.flatMap((group) => group.reads.filter(({ role }) => role === "input").map((tensor) => [group, tensor]));
  const outputs = tensors.filter((tensor) => tensor.role === "output" && drawn.has(standIn(tensor.writer)));
  const addPort = (tensor, name) => graph.setNode(name, portBox(tensor));
  // An input is drawn beside each of its readers, which spares the long arrows to them.
  for (const [group, tensor] of inputs.length <= MOST_PORTS ? inputs : []) {
    const name = `input ${tensors.indexOf(tensor)} of ${group.index}`;
    addPort(tensor, name);
    graph.setEdge(name, id(group), {});
  }
  for (const tensor of outputs.length <= MOST_PORTS ? outputs : []) {
    addPort(tensor, `output ${tensors.indexOf(tensor)}`);
    graph.setEdge(id(tensor.writer), `output ${tensors.indexOf(tensor)}`, {});
  }
  if (shown.length === 0) return graph;
  const widthWith = (align) => {
    graph.graph().align = align;
    dagre.layout(graph);
    return graph.graph().width;
  };
  // Balanced boxes drift sideways along a chain with inputs, and aligned ones spread out at forks.
  const aligned = shown.length <= MOST_BOXES / 4 ? widthWith("UL") : Infinity;
  if (widthWith(undefined) > aligned) widthWith("UL");
  return graph;
}

function svg(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

// Leaves the bottom of one box and enters the top of the other, upright at every point between.
function arrow(from, to, bends) {
  const near = (box, bend) => Math.min(Math.max(bend.x, box.x - box.width / 2 + 22), box.x + box.width / 2 - 22);
  const end = { x: near(to, bends.at(-1)), y: to.y - to.height / 2 };
  let at = { x: near(from, bends[0]), y: from.y + from.height / 2 };
  let path = `M${at.x} ${at.y}`;
  for (const next of [...bends, { x: end.x, y: end.y - 7 }]) {
    const middle = (at.y + next.y) / 2;
    path += `C${at.x} ${middle} ${next.x} ${middle} ${next.x} ${next.y}`;
    at = next;
  }
  const element = svg("g", { class: "arrow" });
  element.append(svg("path", { class: "reach", d: path }), svg("path", { class: "line", d: path }),
                 svg("path", { class: "tip", d: `M${end.x} ${end.y}l-4.5 -8h9z` }));
  return element;
}

function placed({ element, x, y, width, height }) {
  return styled(element, { left: `${x - width / 2}px`, top: `${y - height / 2}px`,
                           width: `${width}px`, height: `${height}px` });
}

function drawPager(count) {
  const turn = (by) => () => {
    view.first += by * MOST_BOXES;
    drawGraph();
    showSelection();
    byId("viewport").scrollTop = 0;
  };
  const end = Math.min(view.first + MOST_BOXES, count);
  byId("pager").replaceChildren(...(count <= MOST_BOXES ? [] : [
    make("button", { onclick: turn(-1), disabled: view.first === 0 }, "Earlier"),
    ` boxes ${view.first + 1}–${end} of ${count} `,
    make("button", { onclick: turn(1), disabled: end === count }, "Later")]));
}

function drawGraph() {
  const all = drawable();
  if (view.first >= all.length) view.first = 0;
  view.boxes.clear();
  view.arrows.clear();
  const graph = layOut(all.slice(view.first, view.first + MOST_BOXES));
  ({ width: view.width = 0, height: view.height = 0 } = graph.graph());
  const lines = svg("svg", { width: view.width, height: view.height });
  const labels = [];
  for (const ends of graph.edges()) {
    const edge = graph.edge(ends);
    const line = arrow(graph.node(ends.v), graph.node(ends.w), edge.points.slice(1, -1));
    lines.append(line);
    const { cut } = edge;
    if (!cut) continue;
    line.classList.add("cut");
    line.onclick = () => select({ cut });
    const element = make("button.label", { onclick: line.onclick, title: cut.reason }, bytes(cut.bytes));
    view.arrows.set(arrowKey(cut), [line, element]);
    labels.push(placed({ ...edge, element }));
  }
  const nodes = graph.nodes().map((name) => placed(graph.node(name)));
  byId("drawing").replaceChildren(make("div", { id: "sheet" }, lines, nodes, labels));
  drawPager(all.length);
  zoom(view.scale);
}

function zoom(scale) {
  const viewport = byId("viewport");
  const middle = (viewport.scrollTop + viewport.clientHeight / 2) / view.scale;
  view.scale = Math.min(Math.max(scale, 0.03), 2);
  styled(byId("drawing"), { width: `${view.width * view.scale}px`, height: `${view.height * view.scale}px` });
  styled(byId("sheet"), { transform: `scale(${view.scale})` });
  viewport.scrollTop = middle * view.scale - viewport.clientHeight / 2;
}

function reveal(group) {
  if (!view.boxes.has(standIn(group))) {
    view.first = Math.floor(drawable().indexOf(standIn(group)) / MOST_BOXES) * MOST_BOXES;
    drawGraph();
  }
  const box = view.boxes.get(standIn(group));
  const [it, room] = [box, byId("viewport")].map((element) => element.getBoundingClientRect());
  if (it.top < room.top || it.bottom > room.bottom || it.left < room.left || it.right > room.right)
    box.scrollIntoView({ block: "center", inline: "center" });
}

// `found` is the set of groups that a search has found, if there is one.
function highlight({ group, cut }, found) {
  const marked = new Set([...(found ?? [])].map(standIn));
  for (const [each, box] of view.boxes) {
    box.classList.toggle("selected", group !== undefined && standIn(group) === each);
    box.classList.toggle("faded", found !== undefined && !marked.has(each));
  }
  for (const [key, parts] of view.arrows) {
    for (const part of parts) part.classList.toggle("selected", cut !== undefined && arrowKey(cut) === key);
  }
}
