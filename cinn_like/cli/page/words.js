// Elements and figures. A model's names only ever become text nodes and attributes' values.

// `spec` is a tag with its classes, as in "div.box.selected". Children that are false are left out.
function make(spec, properties, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  element.append(...children.flat(Infinity).filter((child) => child !== false));
  return element;
}

function styled(element, styles) {
  for (const [name, value] of Object.entries(styles)) element.style.setProperty(name, value);
  return element;
}

const byId = (id) => document.getElementById(id);
const sum = (items, figure) => items.reduce((total, item) => total + figure(item), 0);
const greatest = (items, figure) => items.reduce((most, item) => Math.max(most, figure(item)), 0);
const distinct = (items) => [...new Set(items)];

// Protobuf's JSON has 64-bit integers as strings.
function bytes(count) {
  const units = [[1e9, 1e9, "GB"], [1e6, 1e6, "MB"], [1e4, 1e3, "kB"]];
  const unit = units.find(([least]) => Number(count) >= least);
  return unit ? `${(count / unit[1]).toFixed(1)} ${unit[2]}` : `${count} B`;
}

const duration = (us) => (us < 1000 ? `${us.toFixed(1)} µs` : `${(us / 1000).toFixed(2)} ms`);
const percent = (share) => `${(100 * share).toFixed(share > 0 && share < 0.01 ? 1 : 0)}%`;
const whole = (count) => Number(count).toLocaleString("en");

// The end of a long name is what tells it from its neighbours. It is cut between two words.
function tail(name, length) {
  if (name.length <= length) return name;
  const end = name.slice(1 - length);
  return `…${end.slice(end.slice(0, -8).search(/[/.]/) + 1)}`;
}

function shellWord(text) {
  return /^[\w+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", `'"'"'`)}'`;
}
