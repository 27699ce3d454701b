// The panel beside the graph: the overview, a group, a cut, or what a search has found.

const MOST_RESULTS = 100;
const SOURCE_TOKENS =
  /(\/\/.*|\b(?:const|for|if|else|return|extern|void|auto|__global__|__shared__|__restrict__)\b)/;

const section = (title, ...children) => make("section", {}, make("h3", {}, title), children);
const note = (...children) => make("p.note", {}, children);
const chip = (item) => make(`span.chip.${kindOf(item)}`, {}, item.pattern_kind);
// A long name may wrap between its words.
const breakable = (text, after = /(?<=[/.:])/) =>
  text.split(after).map((word) => [make("span.word", {}, word), make("wbr", {})]);
const flag = (text) => make("code.flag", {}, breakable(shellWord(text), /(?<=[,:/]|schedule=)/));

// Each row is a name and a value. One whose value is false is left out.
function facts(...rows) {
  return make("dl.facts", {}, rows.filter(([, value]) => value !== false).map(([name, value]) =>
    make("div", {}, make("dt", {}, name), make("dd", {}, value))));
}

function table(heads, rows) {
  return make("table", {}, heads.length > 0 && make("tr", {}, heads.map((head) => make("th", {}, head))),
              rows.map((cells) => make("tr", {}, cells.map((cell) => make("td", {}, cell)))));
}

function groupLabel(group, length = 44) {
  return make(`span.label-of.${kindOf(group)}`, { title: group.name },
              make("span.number", {}, `${group.launch.number}`), make("span.name", {}, brief(group.name, length)));
}

function groupRow(group, ...rest) {
  return make("button.row", { onclick: () => select({ group }) }, groupLabel(group), rest);
}

function cutRow(cut) {
  return make("button.row.cut-row", { onclick: () => select({ cut }) },
    make("span.ends", {}, groupLabel(cut.from, 22), make("span.joint", {}, cut.siblings ? "beside" : "→"),
         groupLabel(cut.to, 22), make("span.figure", {}, bytes(cut.bytes))),
    make("span.reason", {}, cut.reason));
}

function findings() {
  const { checks, fault } = report;
  return checks.length > 0 && section("Check",
    fault !== undefined && make("p.alert", {}, fault.description),
    faultyLaunch !== undefined && faultyLaunch.groups.map((group) => groupRow(group)),
    Boolean(fault?.command) && make("code.flag", {}, fault.command),
    checks.map((check) => make("p", {}, `${check.output} `, check.ok ? make("b", {}, "matches") : make("b.wrong", {}, "is wrong"),
                               " ", make("span.muted", {}, check.description))));
}

function overview() {
  const costliest = edges.filter((cut) => !cut.from.run).sort((a, b) => b.bytes - a.bytes).slice(0, 4);
  return [
    findings(),
    section("Where the time goes", ranking()),
    edges.length > 0 && section("The costliest cuts", costliest.map(cutRow)),
    note("Each box is a group of fused ops. Each arrow between two is a cut: a tensor that goes ",
         "through memory. Select either for more."),
  ];
}

function stepper(group) {
  const step = (by, text) => make("button", {
    disabled: !group.twins[group.run + by], onclick: () => select({ group: group.twins[group.run + by] }),
  }, text);
  return make("span.stepper", {}, step(-1, "‹"), ` repeat ${group.run + 1} of ${group.twins.length} `, step(1, "›"));
}

function ops(group) {
  const listed = (nodes) => table([], nodes.map((node) => [
    make("span", { title: node.name }, breakable(unshared(node.name))), make("span.muted", {}, opsOf(node)),
    make("code", {}, node.type)]));
  const views = group.nodes.filter((node) => node.view);
  return section("Ops", make("div.ops-list", {}, listed(group.nodes.filter((node) => !node.view))),
    views.length > 0 && make("details", {}, make("summary", {}, `${views.length} more that only rearrange`), listed(views)));
}

function schedules(group) {
  const [chosen, ...others] = group.schedules;
  const given = (schedule) => flag(`--schedule=${group.name}:${schedule.parameters}`);
  return section("Schedule", make("p", {}, chosen.description), given(chosen),
    others.length > 0 && make("details", {}, make("summary", {}, `${others.length} more that were weighed`),
      others.map((other) => [make("p", {}, `${duration(other.estimated_us)}: ${other.description}`), given(other)])));
}

function resources(launch) {
  return section("Resources", onCpu ? facts(["scratch for each thread", bytes(launch.shared_bytes)]) : facts(
    ["blocks", whole(launch.grid[0])], ["threads", whole(launch.block[0])], ["registers", `${launch.registers}`],
    ["shared", bytes(launch.shared_bytes)], ["spilled", bytes(launch.spill_bytes)],
    ["occupancy", percent(launch.occupancy)]));
}

function counters({ simulated }) {
  if (onCpu) return false;
  if (!simulated) return section("Counters", note("The simulator counts accesses: write this page with run --device=sim."));
  const share = (part, all) => (Number(all) > 0 ? percent(part / all) : "");
  return section("Counters, from the simulator",
    facts(["instructions", whole(simulated.thread_instructions)], ["bank conflicts", whole(simulated.bank_conflicts)],
          ["mma", Number(simulated.mma_instructions) > 0 && whole(simulated.mma_instructions)],
          ["wgmma", Number(simulated.wgmma_instructions) > 0 && whole(simulated.wgmma_instructions)]),
    table(["buffer", "touched", "accessed", "in vectors", "sectors used"], simulated.buffers.map((buffer) => [
      buffer.name, bytes(buffer.distinct_bytes), bytes(buffer.accessed_bytes),
      share(buffer.vector_bytes, buffer.accessed_bytes), share(buffer.sector_bytes_used, 32 * buffer.sectors)])));
}

function source(launch) {
  const parts = launch.source.split(SOURCE_TOKENS).map((text, i) =>
    (i % 2 === 0 ? text : make(text.startsWith("//") ? "i" : "b", {}, text)));
  const listing = make("pre.source", {});
  for (const part of parts) listing.append(part);
  return section(onCpu ? "C++ source" : "CUDA source",
    launch.library && note("cuBLASLt makes this call where it is installed. This kernel stands in for it."), listing);
}

function groupDetails(group) {
  const { launch } = group;
  const tensorRows = (verb, list) => list.map((tensor) => [
    breakable(unshared(tensor.name)), make("span.muted", {}, `${verb} ${tensor.role}`), make("code", {}, tensor.type)]);
  const company = launch.groups.length > 1 ? `, one of its ${launch.groups.length} groups` : "";
  return [
    make("div.title", {}, chip(group), make("span.muted", {}, `launch ${launch.number}${company}`),
         group.twins !== undefined && stepper(group)),
    make("h2", {}, group.name),
    make("p.muted", {}, group.extent),
    launch.within?.length > 0 && note(`It runs in ${launch.within.join(", in ")}.`),
    launch === faultyLaunch && make("p.alert", {}, report.fault.description),
    facts(["traffic", bytes(group.bytes_moved)], ["estimate", duration(group.schedules[0].estimated_us)],
          ["launch measured", isMeasured && duration(launch.measured_us)],
          ["of the bandwidth", launch.bandwidth_share > 0 && percent(launch.bandwidth_share)],
          ["of the run", percent(timeOf(launch) / (totalTime || 1))]),
    ops(group),
    schedules(group),
    resources(launch),
    group.cuts.length > 0 && section("Not fused", group.cuts.map(cutRow)),
    section("Memory", table([], [...tensorRows("reads", group.reads), ...tensorRows("writes", group.writes)])),
    counters(launch),
    source(launch),
  ];
}

function cutDetails(cut) {
  const passed = cut.to.reads.filter((tensor) => (cut.siblings ? cut.from.reads.includes(tensor) : tensor.writer === cut.from));
  return [
    make("div.title", {}, make("span.chip", {}, "not fused")),
    make("p.verdict", {}, `${cut.reason.replace(/^[a-z]/, (first) => first.toUpperCase())}.`),
    facts(["traffic that it costs", bytes(cut.bytes)], ["rule", cut.rule]),
    section(cut.siblings ? "Both read" : "Through memory",
            table([], passed.map((tensor) => [tensor.name, make("code", {}, tensor.type), bytes(tensor.bytes)]))),
    section(cut.siblings ? "Between" : "From, and to", [cut.from, cut.to].map((group) => groupRow(group, chip(group)))),
  ];
}

// Each result is a group, and the text in it that has the query.
function search(query) {
  const has = (text) => text.toLowerCase().includes(query.toLowerCase());
  const results = groups.flatMap((group) => {
    const nodes = group.nodes.filter((node) => has(node.name) || has(opsOf(node)));
    const texts = [...nodes, ...group.reads, ...group.writes].map(({ name }) => name)
      .filter((name, i) => i < nodes.length || has(name));
    return texts.length ? [{ group, texts: distinct(texts) }] : [];
  });
  return { results, removed: report.removed_nodes.filter(has) };
}

function searchDetails({ results, removed }) {
  const count = results.length === 1 ? "1 group" : `${results.length} groups`;
  return [
    section(`Found in ${count}`, results.slice(0, MOST_RESULTS).map(({ group, texts }) =>
      groupRow(group, make("span.reason", {}, texts.join(", "))))),
    results.length > MOST_RESULTS && note(`These are the first ${MOST_RESULTS}.`),
    removed.length > 0 && section("No op is left of", make("p", {}, removed.slice(0, MOST_RESULTS).join(", ")),
      note("Each only rearranges elements, changes nothing, repeats another, or was worked out while compiling.")),
  ];
}
