"use strict";
// The samples of one line, as samples.py packs them.

const unpack = (text, Kind = Float32Array) => new Kind(Uint8Array.from(atob(text), (c) => c.charCodeAt(0)).buffer);
// Times are float32, and the slider moves in milliseconds.
const SAME_S = 2e-5;
const NO_DATA = "no data";

const minus = (text) => text.replace(/^-/, "−");
const seconds = (time) => `${time < -5e-4 ? "−" : "+"}${Math.abs(time).toFixed(3)} s`;
function rounded(value, digits = 4) {
  const size = Math.abs(value);
  if (size >= 1e12 || (size && size < 1e-4)) return minus(value.toExponential(1));
  return minus(String(size >= 10 ** digits ? Math.round(value) : Number(value.toPrecision(digits))));
}

// An element, whose text is never read as markup.
function element(tag, className, text = "", style = {}) {
  const made = Object.assign(document.createElement(tag), { className, textContent: text });
  Object.assign(made.style, style);
  return made;
}

function shape(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

// The last place in sorted times that is not after this one, or -1.
function rowAt(times, time) {
  let [low, high] = [0, times.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (times[middle] <= time + SAME_S) low = middle + 1;
    else high = middle;
  }
  return low - 1;
}

class Line {
  static axes = [];

  constructor(data, number) {
    const spec = data.lines[number];
    Object.assign(this, spec, { spans: data.spans[spec.spans] });
    this.t = Line.axes[spec.t] ??= unpack(data.times[spec.t]);
    this.y = Float64Array.from(unpack(spec.y), (value) => value + spec.base);
  }

  // The value in force at a time: never a later one. In a silence, `age` says how old it is.
  at(time) {
    const row = rowAt(this.t, time);
    const spans = this.spans.filter(([from, to]) => from <= time + SAME_S && (time + SAME_S < to || to >= this.t.at(-1) - SAME_S && row === this.t.length - 1));
    const blank = spans.find((span) => span[2] !== NO_DATA), silence = spans.find(([from, , why]) => why === NO_DATA && time > from + SAME_S);
    if (blank) return { blank: blank[2] };
    if (row < 0 || !Number.isFinite(this.y[row])) return { blank: "no value" };
    if (!silence && !this.held && time > this.t.at(-1) + 0.1) return { blank: "no value" };
    return { value: this.y[row], age: silence && time - silence[0] };
  }

  // The least and the greatest value in a range of time.
  extent([from, to]) {
    let [least, greatest] = [Infinity, -Infinity];
    for (let row = Math.max(rowAt(this.t, from), 0), last = rowAt(this.t, to); row <= last; row++) {
      if (Number.isFinite(this.y[row])) [least, greatest] = [Math.min(least, this.y[row]), Math.max(greatest, this.y[row])];
    }
    return [least, greatest];
  }

  // An SVG path, given where a time and a value go. A held value is drawn up to the next sample, even if that is blank.
  path([from, to], x, y) {
    const { t, held } = this, parts = [], silences = this.spans.filter((span) => span[2] === NO_DATA);
    const first = Math.max(rowAt(t, from), 0), last = Math.min(rowAt(t, to) + 1, t.length - 1);
    let joined = false, next = 0;
    for (let row = first; row <= last; row++) {
      const known = Number.isFinite(this.y[row]), level = known && y(this.y[row]);
      if (known) parts.push(joined ? `L${x(t[row])} ${level}` : `M${x(t[row])} ${level}h0`);
      joined = known;
      if (row === t.length - 1) break;
      for (; next < silences.length && silences[next][0] < t[row + 1] - SAME_S; next++) {
        const [stops, resumes] = silences[next];
        if (resumes <= t[row] + SAME_S || !known) continue;
        if (held) parts.push(`H${x(Math.max(stops, t[row]))}M${x(Math.min(resumes, t[row + 1]))} ${level}`);
        joined = held && resumes < t[row + 1] - SAME_S;
      }
      if (held && known) parts.push(`H${x(t[row + 1])}`);
    }
    return parts.join("");
  }
}
