// The report, with its indices turned into references.

const data = JSON.parse(byId("data").textContent);
const { report, repeats } = data;
const { launches, groups, tensors, refusals: cuts } = report;
const KINDS = ["elementwise", "broadcast", "injective", "reduction", "contraction", "opaque"];
const onCpu = report.target.startsWith("cpu");
const isMeasured = launches.some((launch) => launch.measured_us > 0);

const timeOf = (launch) => (isMeasured ? launch.measured_us : launch.estimated_us);
const totalTime = sum(launches, timeOf);
const kindOf = (item) => (KINDS.includes(item.pattern_kind) ? item.pattern_kind : "opaque");

// The model's nodes in a group, each with the primitives that it became.
function nodesOf(group) {
  const nodes = new Map();
  for (const op of group.ops) {
    if (!nodes.has(op.name)) nodes.set(op.name, { name: op.name, ops: [], view: true });
    const node = nodes.get(op.name);
    node.ops.push(op);
    node.view &&= op.view;
    node.type = op.type;
  }
  return [...nodes.values()];
}

launches.forEach((launch, i) => {
  Object.assign(launch, { number: i + 1, groups: [], source: data.sources[data.kernels[i]] });
});
groups.forEach((group, index) => {
  const launch = launches[group.launch];
  Object.assign(group, { index, launch, cuts: [], nodes: nodesOf(group) });
  for (const list of ["reads", "writes"]) group[list] = group[list].map((i) => tensors[i]);
  for (const tensor of group.writes) tensor.writer = group;
  launch.groups.push(group);
});
cuts.forEach((cut, index) => {
  Object.assign(cut, { index, from: groups[cut.producer_group], to: groups[cut.consumer_group] });
  // Nobody expects two to share a loop when one depends on the other from afar.
  if (cut.siblings && cut.rule === "cycle") return;
  cut.from.cuts.push(cut);
  cut.to.cuts.push(cut);
});

// Where room is short, a name goes without its source line and the folders that most names share.
const sharedPath = (() => {
  const paths = groups.flatMap((group) => group.nodes.map(({ name }) => name.match(/^(?:\/[^/]*(?=\/))*/)[0]));
  let shared = "";
  for (const folder of (paths.sort()[paths.length >> 1] ?? "").split("/").slice(1)) {
    if (paths.filter((path) => `${path}/`.startsWith(`${shared}/${folder}/`)).length < 0.9 * paths.length) break;
    shared += `/${folder}`;
  }
  return `${shared}/`;
})();
const unshared = (name) => (name.startsWith(sharedPath) ? name.slice(sharedPath.length) : name);
const brief = (name, length) => tail(unshared(name).replace(/ \([^ ]+:\d+\)/, ""), length);

// A repeated group knows its `run`, and its `twins` in every run.
for (const repeat of repeats) {
  repeat.folded = true;
  for (let offset = 0; offset < repeat.length; ++offset) {
    const copies = Array.from({ length: repeat.count },
                              (_, run) => launches[repeat.first + run * repeat.length + offset]);
    copies[0].groups.forEach((_, part) => {
      const twins = copies.map((launch) => launch.groups[part]);
      twins.forEach((group, run) => Object.assign(group, { repeat, run, twins }));
    });
  }
}

// The group whose box is drawn for this one.
const standIn = (group) => (group.repeat?.folded ? group.twins[0] : group);

const edges = cuts.filter((cut) => !cut.siblings);
const faultyLaunch = report.fault?.cause === "rounding" ? undefined : launches[report.fault?.launch];
