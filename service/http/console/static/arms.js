// The table of arms, with their intervals on one scale.
import { announceChange, call, path, useAction } from "./api.js";
import { amount, count, factor, interval, percent, price } from "./format.js";
import { html } from "./libraries.js";
import { Card, Name, Pager, Problem, Search, ShareBar } from "./parts.js";

const ORDERS = { listed: "As listed", share: "By share", decisions: "By decisions", mean: "Best first" };

// The mean times the margin, since with prices the best arm need not be the one that sells most.
function worthOf({ mean, interval, margin, comparable }) {
  if (!comparable || mean === null) return null;
  return { mean: mean * margin, ends: interval.map((end) => end * margin).sort((a, b) => a - b) };
}

function scaleOf(rows) {
  const ends = rows.flatMap((row) => worthOf(row)?.ends ?? []);
  const [low, high] = [Math.min(...ends), Math.max(...ends)];
  return (value) => (100 * (value - low)) / (high - low || 1);
}

const Whisker = ({ mean, ends: [low, high], scale, colour }) => html`
  <span class="whisker" style=${{ color: colour }}>
    <span style=${{ left: `${scale(low)}%`, width: `${scale(high) - scale(low)}%` }} />
    <i style=${{ left: `${scale(mean)}%` }} />
  </span>`;

// An arm that never shared traffic with the others has a mean that cannot be compared with theirs.
const Unknown = ({ mean, margin }) =>
  mean === null ? amount(null) : html`unknown<small>${amount(mean * margin)} observed</small>`;

const Estimate = ({ arm, worth, scale, colour }) => html`
  <td class="number">
    ${worth ? html`${amount(worth.mean)}<small class="narrow">${interval(worth.ends)}</small>` : html`<${Unknown} ...${arm} />`}
  </td>
  <td class="wide plot">${worth && html`<${Whisker} ...${worth} scale=${scale} colour=${colour} />`}</td>
  <td class="wide muted range">${worth && interval(worth.ends)}</td>
  <td class="number wide">${percent(arm.probability_best)}</td>`;

function Row({ arm, figures, colour, scale, onToggle }) {
  const { name, status } = arm;
  const worth = worthOf(arm);
  const isCatalogue = "items" in figures;
  const isControl = name === figures.definition.control;
  const canPause = status !== "removed" && !(isCatalogue && isControl);
  const action = status === "paused" ? "Resume" : "Pause";
  return html`
    <tr class=${status}>
      <th scope="row">
        <span class="arm">
          <i class="swatch" style=${{ background: colour }} /><${Name}>${name}<//>
          ${name === figures.winner && html`<span class="chip good">winner</span>`}
          ${isControl && html`<span class="chip">control</span>`}
          ${status !== "active" && html`<span class="chip warn">${status}</span>`}
        </span>
      </th>
      ${isCatalogue && html`<td class="number">× ${factor(arm.multiplier)}</td>`}
      ${figures.priced && !isCatalogue && html`
        <td class="number wide">${price(arm.price)}</td><td class="number wide">${amount(worth && arm.mean)}</td>`}
      <td><${ShareBar} share=${arm.share} colour=${colour} /></td>
      <td class="number wide">${count(arm.decisions)}</td>
      ${!isCatalogue && html`<${Estimate} arm=${arm} worth=${worth} scale=${scale} colour=${colour} />`}
      <td class="number">
        ${canPause && html`
          <button class="small" aria-label="${action} ${name}" onClick=${onToggle}>${action}</button>`}
      </td>
    </tr>`;
}

export function Arms({ figures, colours, onQuery }) {
  const { table, priced } = figures;
  // A catalogue serves each arm on different items, so their sales cannot be compared.
  const isCatalogue = "items" in figures;
  const orders = Object.entries(ORDERS).filter(([order]) => !isCatalogue || order !== "mean");
  const hint = isCatalogue ? "Steps from the list price. Each gets different items, so none is best" : "What each would earn on the same traffic";
  const { error, handler } = useAction();
  const toggle = ({ name, status }) =>
    handler(async () => {
      const paused = status !== "paused";
      // Rows can change places under the pointer, so the arm is named before traffic is moved.
      if (!confirm(paused ? `Stop serving “${name}”?` : `Serve “${name}” again?`)) return;
      await call("PATCH", path`experiments/${figures.name}/arms/${name}`, { paused });
      announceChange();
    });
  const tools = html`
    <div class="tools">
      ${table.total > table.page_rows && html`
        <${Search} label="Find an arm" onSearch=${(search) => onQuery({ search, page: 0 })} />`}
      <select aria-label="Order of arms" value=${table.order} onChange=${({ target }) => onQuery({ order: target.value, page: 0 })}>
        ${orders.map(([value, text]) => html`<option value=${value}>${text}</option>`)}
      </select>
    </div>`;
  const scale = scaleOf(table.rows);
  return html`
    <${Card} id="arms" title="Arms" hint=${hint} tools=${tools}>
      <${Problem} error=${error} />
      <div class="scroll">
        <table>
          <thead>
            <tr>
              <th>Arm</th>
              ${isCatalogue && html`<th class="number">Multiplier</th>`}
              ${priced && !isCatalogue && html`<th class="number wide">Price</th><th class="number wide" title="Mean quantity a decision">Sold</th>`}
              <th title="Of recent traffic">Share</th>
              <th class="number wide">Decisions</th>
              ${!isCatalogue && html`
                <th class="number" title="For one decision, if every arm had the same traffic">${priced ? "Profit" : "Mean"}</th>
                <th class="wide" colspan="2">95% interval</th>
                <th class="number wide" title="Not a test: to call a result, wait for a winner">Chance best</th>`}
              <td />
            </tr>
          </thead>
          <tbody>
            ${table.rows.map((arm) => html`
              <${Row} key=${arm.name} arm=${arm} figures=${figures} scale=${scale} onToggle=${toggle(arm)}
                colour=${`var(${colours.get(arm.name) ?? "--rest"})`} />`)}
          </tbody>
        </table>
      </div>
      <${Pager} paging=${table} onPage=${(page) => onQuery({ page })} />
    <//>`;
}
