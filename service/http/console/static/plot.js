// uPlot as a component that follows its box's width and the colour scheme.
import { compact } from "./format.js";
import { html, uPlot, useEffect, useLayoutEffect, useRef, useState } from "./libraries.js";

const HEIGHT = 220;
const DARK = matchMedia("(prefers-color-scheme: dark)");

// uPlot's time labels, on a 24-hour clock and on one line: [least step in seconds, label].
const TIME_LABELS = [[86_400, "{D} {MMM}"], [3600, "{WWW} {HH}:{mm}"], [60, "{HH}:{mm}"], [1, "{HH}:{mm}:{ss}"], [0.001, ":{ss}.{fff}"]];

const style = () => getComputedStyle(document.documentElement);
export const colourOf = (variable) => style().getPropertyValue(variable).trim();

function axis(options) {
  const line = { stroke: colourOf("--line"), width: 1 };
  return { stroke: colourOf("--muted"), font: `11px ${style().fontFamily}`, grid: line, ticks: { show: false }, ...options };
}

// `options` is read again only when `shape` changes. `tip` describes the point under the cursor.
export function Plot({ label, data, byTime, yLabel, options, shape, tip }) {
  const box = useRef();
  const plot = useRef();
  const [dark, setDark] = useState(DARK.matches);
  const [cursor, setCursor] = useState(null);
  useEffect(() => {
    const follow = () => setDark(DARK.matches);
    DARK.addEventListener("change", follow);
    return () => DARK.removeEventListener("change", follow);
  }, []);
  useLayoutEffect(() => {
    const size = () => ({ width: box.current.clientWidth, height: HEIGHT });
    const { y, ...own } = options();
    const common = {
      legend: { show: false },
      padding: [8, 14, 0, 0],
      scales: { x: { time: byTime }, y },
      axes: [
        axis({ size: 26, space: 80, grid: { show: false }, values: byTime ? TIME_LABELS : (_, ticks) => ticks.map(compact) }),
        axis({ size: 46, values: (_, ticks) => ticks.map(yLabel) }),
      ],
      cursor: {
        y: false,
        points: { show: false },
        drag: { x: false, setScale: false },
        // A point stands for the period that it ends.
        dataIdx: (self, _, nearest, x) => Math.max(1, Math.min(nearest + (self.data[0][nearest] < x), self.data[0].length - 1)),
      },
      hooks: {
        setCursor: [({ cursor: { left, idxs }, width }) => setCursor(left < 0 ? null : { index: idxs[0], onLeft: left > width / 2 })],
      },
    };
    plot.current = new uPlot({ ...size(), ...common, ...own }, data, box.current);
    const watcher = new ResizeObserver(() => plot.current.setSize(size()));
    watcher.observe(box.current);
    return () => {
      watcher.disconnect();
      plot.current.destroy();
    };
  }, [shape, byTime, dark]);
  useLayoutEffect(() => plot.current.setData(data), [data]);
  return html`
    <div class="chart">
      <div ref=${box} role="img" aria-label=${label} />
      ${cursor?.index < data[0].length && html`<div class="tip ${cursor.onLeft ? "left" : ""}">${tip(cursor.index)}</div>`}
    </div>`;
}
