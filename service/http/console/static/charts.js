// Arm share and regret, period by period.
import { amount, compact, count, interval, moment, percent } from "./format.js";
import { html, uPlot, useMemo, useRef, useState } from "./libraries.js";
import { Card, Name } from "./parts.js";
import { Plot, colourOf } from "./plot.js";

const PALETTE = Array.from({ length: 10 }, (_, index) => `--arm-${index}`);
const REGRET_HEADROOM = 3;
const NO_POINTS = { points: { show: false } };

// An arm keeps its colour for as long as it stays in the chart.
export function useColours(history) {
  const { current: colours } = useRef(new Map());
  const shown = history?.shares.map(({ arm }) => arm) ?? [];
  for (const arm of colours.keys()) if (!shown.includes(arm)) colours.delete(arm);
  const free = PALETTE.filter((colour) => ![...colours.values()].includes(colour));
  for (const arm of shown) if (!colours.has(arm)) colours.set(arm, free.shift());
  return colours;
}

const Swatch = ({ colour }) => html`<i class="swatch" style=${{ background: `var(${colour})` }} />`;

const Period = ({ history: { decisions, time }, period }) => html`
  <small>Decisions ${count((decisions[period - 1] ?? 0) + 1)}–${count(decisions[period])}<br />until ${moment(time[period])}</small>`;

function ShareChart({ history, colours, x, byTime }) {
  const layers = history.shares.map(({ arm, share }) => ({ name: arm, share, colour: colours.get(arm) }));
  if (history.other_share.some(Boolean)) {
    layers.push({ name: "all other arms", share: history.other_share, colour: "--rest" });
  }
  // Each layer is filled down to zero, so the highest is drawn first.
  const data = useMemo(() => {
    let top = history.time.map(() => 0);
    const tops = layers.map(({ share }) => (top = top.map((below, period) => below + share[period])));
    return [x, ...tops.reverse().map((values) => [values[0], ...values])];
  }, [x]);
  const options = () => ({
    y: { range: [0, 1] },
    series: [
      {},
      ...layers.toReversed().map(({ colour }) => ({
        ...NO_POINTS,
        width: 0,
        fill: colourOf(colour),
        paths: uPlot.paths.stepped({ align: -1 }),
      })),
    ],
  });
  const tip = (index) => html`
    <${Period} history=${history} period=${index - 1} />
    ${layers.toReversed().map(({ name, share, colour }) => html`
      <p><${Swatch} colour=${colour} /><${Name}>${name}<//><b>${percent(share[index - 1])}</b></p>`)}`;
  return html`
    <${Plot} label="Each arm's share of the traffic" data=${data} byTime=${byTime} options=${options} tip=${tip}
      shape=${layers.map(({ colour }) => colour).join()} yLabel=${(share) => `${Math.round(100 * share)}%`} />
    <ul class="legend">
      ${layers.map(({ name, colour }) => html`<li><${Swatch} colour=${colour} /><${Name}>${name}<//></li>`)}
    </ul>`;
}

// Caps the axis. An arm that was dropped early keeps the upper bound so high that the curve would look flat.
function ceilingOf(highs, estimates) {
  const [high, estimate] = [1.05 * Math.max(...highs), Math.max(...estimates)];
  return (estimate > 0 ? Math.min(high, REGRET_HEADROOM * estimate) : high) || 1;
}

function RegretChart({ history, exact, x, byTime }) {
  const { regret, regret_interval: intervals } = history;
  const data = useMemo(() => {
    const curves = [intervals.map(([, high]) => high), intervals.map(([low]) => low), regret];
    return [x, ...curves.map((curve) => [0, ...curve])];
  }, [x]);
  const options = () => {
    const edge = { ...NO_POINTS, stroke: "transparent" };
    return {
      y: { range: ({ data: [, highs, , estimates] }, low) => [Math.min(low, 0), ceilingOf(highs, estimates)] },
      series: [{}, edge, edge, { ...NO_POINTS, stroke: colourOf("--accent"), width: 2 }],
      bands: [{ series: [1, 2], fill: colourOf("--band") }],
    };
  };
  const tip = (index) => html`
    <${Period} history=${history} period=${index - 1} />
    <p>Regret so far<b>${amount(regret[index - 1])}</b></p>
    ${!exact && html`<p>95%<b>${interval(intervals[index - 1])}</b></p>`}`;
  const highest = Math.max(...data[1]);
  const cutOff = highest > ceilingOf(data[1], regret) && `, which rises off the chart to ${amount(highest)}`;
  return html`
    <${Plot} label="Cumulative regret" data=${data} byTime=${byTime} options=${options} tip=${tip} yLabel=${compact} />
    <ul class="legend">
      <li><${Swatch} colour="--accent" />${exact ? "exact" : "estimate"}</li>
      ${!exact && html`<li><${Swatch} colour="--band" />95% interval${cutOff}</li>`}
    </ul>`;
}

export function Charts({ history, colours, exact, isCatalogue }) {
  const [wantsTime, setWantsTime] = useState(true);
  const hasSpan = history.time.at(-1) - history.start >= 1;
  const byTime = wantsTime && hasSpan;
  const x = useMemo(() => (byTime ? [history.start, ...history.time] : [0, ...history.decisions]), [history, byTime]);
  const nothing = !history.time.length && html`<p class="nothing tall">This fills in with the first decision.</p>`;
  const tools = hasSpan && html`
    <div class="switch" role="group" aria-label="Horizontal axis">
      <button aria-pressed=${byTime} onClick=${() => setWantsTime(true)}>Time</button>
      <button aria-pressed=${!byTime} onClick=${() => setWantsTime(false)}>Decisions</button>
    </div>`;
  const common = { history, x, byTime };
  return html`
    <div class="halves">
      <${Card} id="share-chart" title="Arm share" hint="Where the traffic went" tools=${tools}>
        ${nothing || html`<${ShareChart} ...${common} colours=${colours} />`}
      <//>
      <${Card} id="regret-chart" title="Regret" hint="It flattens once ${isCatalogue ? "each item’s best price" : "the best arm"} is found">
        ${nothing || html`<${RegretChart} ...${common} exact=${exact} />`}
      <//>
    </div>`;
}
