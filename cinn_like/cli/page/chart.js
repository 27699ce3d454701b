// Where the time goes: in the order of the run, and by size.

const MOST_RANKED = 10;

function tile(name, value, remark) {
  return make("div.tile", {}, make("b", {}, value), make("span", {}, name), make("small", {}, remark));
}

function drawTotals() {
  const floor = Number(report.floor_bytes) + Number(report.weight_bytes);
  byId("totals").replaceChildren(
    tile(launches.length === 1 ? "launch" : "launches", whole(launches.length), `${whole(report.unfused_launches)} unfused`),
    tile("of traffic", bytes(sum(launches, (launch) => Number(launch.bytes_moved))),
         `${bytes(report.unfused_bytes)} unfused, floor ${bytes(floor)}`),
    isMeasured ? tile("measured", duration(report.median_us), `${duration(sum(launches, (launch) => launch.estimated_us))} estimated`)
               : tile("estimated", duration(totalTime), "by the cost model"));
}

function drawChart() {
  const segments = launches.map((launch) => {
    const [group] = launch.groups;
    launch.segment = make(`button.${kindOf(launch)}`, {
      title: `${launch.number}: ${group.name}, ${duration(timeOf(launch))}`, tabIndex: -1, onclick: () => select({ group }),
    }, timeOf(launch) > 0.018 * totalTime && `${launch.number}`);
    return styled(launch.segment, { "flex-grow": (1000 * timeOf(launch)) / totalTime });
  });
  const legend = KINDS.map((kind) => {
    const time = sum(launches.filter((launch) => kindOf(launch) === kind), timeOf);
    return time > 0 && make(`span.key.${kind}`, {}, `${kind} ${percent(time / totalTime)}`);
  });
  byId("chart").replaceChildren(
    make("div.caption", {}, make("span", {}, `${isMeasured ? "Measured" : "Estimated"} time, launch by launch`), legend),
    make(launches.length > 200 ? "div.strip.dense" : "div.strip", {}, segments));
}

// A repeated launch counts with all its runs.
function ranking() {
  const entries = launches.map((launch) => launch.groups[0]).filter((group) => !group.run).map((group) => ({
    group, time: sum(group.twins ?? [group], (twin) => timeOf(twin.launch)) })).sort((a, b) => b.time - a.time);
  const rest = entries.slice(MOST_RANKED);
  return [
    entries.slice(0, MOST_RANKED).map(({ group, time }) => groupRow(group,
      group.twins !== undefined && make("span.muted", {}, `× ${group.twins.length}`),
      make("span.figure", {}, `${duration(time)} · ${percent(time / (totalTime || 1))}`),
      styled(make(`span.bar.${kindOf(group.launch)}`, {}), { "--share": time / (entries[0].time || 1) }))),
    rest.length > 0 && note(`The other ${rest.length} take ${percent(sum(rest, ({ time }) => time) / totalTime)}.`),
  ];
}
